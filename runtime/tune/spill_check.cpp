#include "runtime/tune/spill_check.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "ir/parallel.h"
#include "runtime/cache/kernel_cache.h"

namespace upfuse::runtime {
namespace {

constexpr size_t kMostTries = 12;
/// A variant frees a few dozen registers at most.
constexpr int64_t kCurableBytes = 160;

int64_t kernels_in(const compiler::Schedule& schedule) { return std::llround(schedule.work[compiler::Term::Launches]); }

/// Whether it is so like those that have spilled that it would too. The last tries look further afield.
bool is_hopeless(const compiler::Schedule& schedule, const std::vector<compiler::Schedule>& spilled, bool needs_room) {
  constexpr int kMostOfShape = 2, kMostAsRoomy = 2;
  const compiler::Choices& choices = schedule.choices;
  const size_t most_differences = (choices.list.size() + 1) / (spilled.size() + 3 < kMostTries ? 6 : 3);
  compiler::Choices shape = choices;
  std::erase_if(shape.list, [](const auto& choice) { return choice.effect != compiler::Choice::ShapesAccumulators; });
  int of_shape = 0, as_roomy = 0;
  for (const compiler::Schedule& other : spilled) {
    // The same words may stand for a kernel that leaves its reductions to another.
    if (kernels_in(schedule) > kernels_in(other)) continue;
    if (choices.engine == other.choices.engine && choices.missing_in(other.choices) <= most_differences) return true;
    if (other.spare_registers < schedule.spare_registers) continue;
    if (shape.missing_in(other.choices) == 0) ++of_shape;
    if (schedule.spare_registers) ++as_roomy;
  }
  return of_shape >= kMostOfShape || (needs_room && as_roomy >= kMostAsRoomy);
}

}  // namespace

// A few registers that a job puts aside cost nothing beside a long sum, whose kernels are also the slowest to compile.
// That has been timed only with wgmma, whose operands need no registers.
int64_t harmless_bytes(const compiler::KernelProblem& problem, const compiler::Target& target) {
  constexpr double kLongSum = 2048;
  constexpr int64_t kFewBytes = 64;
  if (!target.has_wgmma() || !problem.convolves() || problem.group.kind != compiler::Group::Tile) return 0;
  const auto outputs = static_cast<double>(elements(problem.anchor().shape).hint());
  return problem.graph.multiplies(problem.group.anchor) >= kLongSum * outputs ? kFewBytes : 0;
}

compiler::KernelCode solve_without_spills(const compiler::KernelProblem& problem, const compiler::Target& target,
                                          const compiler::SearchOptions& options, const compiler::Solve& solve) {
  constexpr int kMostCures = 2;
  constexpr double kRange = 1.6;
  std::optional<compiler::KernelCode> best;
  std::vector<compiler::Schedule> spilled;
  int cures = 0;
  const auto spills = [&](const compiler::Schedule& schedule) {
    // The kernels around it have had their own search, and no schedule of this one cures them.
    compiler::Routine around;
    compiler::KernelCode code = schedule.code([&](const compiler::KernelProblem& part) {
      compiler::Solution solution = solve(part);
      for (const compiler::Kernel& kernel : solution->kernels) around.add(kernel);
      return solution;
    });
    const int64_t given = spilled_bytes(around, target), bytes = spilled_bytes(code, target) - given;
    const int64_t harmless = harmless_bytes(problem, target);
    if (bytes > harmless && bytes <= kCurableBytes && cures++ < kMostCures)
      code = least_spilling(schedule, target, solve);
    const bool is_cured = spilled_bytes(code, target) <= given + harmless;
    if (!best || is_cured || spilled_bytes(code, target) < spilled_bytes(*best, target)) best = std::move(code);
    spilled.push_back(schedule);
    return !is_cured;
  };
  if (!spills(find_schedules(problem, target, options).front())) return std::move(*best);
  const std::vector<compiler::Schedule> others = find_schedules(problem, target, options, kRange);
  // Where none has more registers to spare, one with fewer sums may yet have a shorter epilogue.
  for (const bool needs_room : {true, false}) {
    for (const compiler::Schedule& schedule : others) {
      if (is_hopeless(schedule, spilled, needs_room)) continue;
      if (!spills(schedule) || spilled.size() == kMostTries) return std::move(*best);
    }
  }
  return std::move(*best);
}

compiler::KernelCode least_spilling(const compiler::Schedule& schedule, const compiler::Target& target,
                                    const compiler::Solve& solve) {
  compiler::KernelCode code = schedule.code(solve);
  const int64_t bytes = spilled_bytes(code, target);
  if (bytes == 0 || bytes > kCurableBytes || !schedule.variants) return code;
  std::vector<compiler::KernelCode> codes = schedule.variants(solve);
  codes.insert(codes.begin(), std::move(code));
  std::vector<int64_t> spills(codes.size());
  parallel_for(std::ssize(codes), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) spills[i] = spilled_bytes(codes[i], target);
  });
  return std::move(codes[std::ranges::min_element(spills) - spills.begin()]);
}

}  // namespace upfuse::runtime
