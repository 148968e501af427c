#include "compiler/kernels/rows/row_schedule.h"

#include <algorithm>
#include <bit>

namespace upfuse::compiler {
namespace {

/// The most elements of a row that a thread keeps in registers.
constexpr int64_t kMostHeld = 32;
/// The most that a thread adds up one after another, which bounds the rounding error.
constexpr int64_t kLongestChain = 2048;
constexpr int64_t kThreadsPerSm = 2048;

}  // namespace

RowSchedule schedule_rows(const RowProblem& problem, const Target& target) {
  const int64_t rows = problem.rows.hint();
  const int64_t length = problem.length.hint();
  const int64_t capacity = target.multiprocessors * kThreadsPerSm;
  RowSchedule s;
  // A few channels of a group, with channels last, share their sector with the next group's.
  const bool has_short_runs =
      problem.run.is_fixed() && problem.run != problem.length && problem.run.hint() * problem.element_bytes < 32;
  s.rows_adjoin = (problem.run == 1 || has_short_runs) && rows > 1;
  s.vector = std::max<int64_t>(1, 16 / problem.element_bytes);
  while (!problem.run.is_multiple_of(s.vector)) s.vector /= 2;

  // Rows that adjoin keep a sector's worth of them in a block, and up to a cache line's where parts can fill the card.
  const int64_t vector_bytes = std::max<int64_t>(s.vector * problem.element_bytes, 4);
  const bool fills_by_parts = problem.may_split && rows * length > 16 * s.vector * capacity;
  const int64_t side_by_side = std::clamp<int64_t>(fills_by_parts ? std::bit_floor(static_cast<uint64_t>(rows)) : 1,
                                                   32 / vector_bytes, 128 / vector_bytes);
  const int64_t most_lanes = s.rows_adjoin ? s.threads / side_by_side : s.threads;
  const auto share = [&] { return ceil_div(length, s.lanes * s.vector) * s.vector; };
  const auto wants_more = [&] {
    if (share() <= s.vector) return false;
    if (rows * s.lanes < capacity / 2) return true;
    if (!s.rows_adjoin) return share() > 4 * s.vector || s.lanes * s.vector * problem.element_bytes < 32;
    return problem.may_split ? share() > kLongestChain : share() > kMostHeld;
  };
  while (s.lanes < most_lanes && wants_more()) s.lanes *= 2;

  if (problem.may_split) {
    const int64_t to_fill = std::min(ceil_div(4 * capacity, rows * s.lanes), share() / s.vector / 16);
    // Merging the parts takes a launch, which two parts would not make up for.
    s.parts = std::max({to_fill > 2 ? to_fill : 1, ceil_div(share(), kLongestChain)});
  }
  if (s.parts == 1 && problem.length.is_fixed() && share() <= kMostHeld) s.steps = share() / s.vector;
  return s;
}

}  // namespace upfuse::compiler
