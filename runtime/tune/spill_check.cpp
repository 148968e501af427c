#include "runtime/tune/spill_check.h"

#include "runtime/cache/kernel_cache.h"

namespace upfuse::runtime {
namespace {

/// Its first words, which fix the accumulators.
std::string shape_of(const compiler::Schedule& schedule) {
  size_t end = 0;
  for (int word = 0; word < 4 && end != std::string::npos; ++word) end = schedule.words.find(' ', end + 1);
  return schedule.words.substr(0, end);
}

}  // namespace

compiler::KernelCode solve_without_spills(const compiler::KernelProblem& problem, const compiler::Target& target,
                                          const compiler::SearchOptions& options, const compiler::Solve& solve) {
  constexpr int kMostTries = 10, kMostOfShape = 2;
  constexpr double kRange = 1.6;
  const compiler::Schedule likeliest = find_schedules(problem, target, options).front();
  compiler::KernelCode best = likeliest.code(solve);
  int64_t least = spilled_bytes(best, target);
  if (least == 0) return best;
  std::map<std::string, int> tries{{shape_of(likeliest), 1}};
  int all_tries = 1;
  for (const compiler::Schedule& schedule : find_schedules(problem, target, options, kRange)) {
    if (schedule.words == likeliest.words || ++tries[shape_of(schedule)] > kMostOfShape) continue;
    compiler::KernelCode code = schedule.code(solve);
    if (const int64_t bytes = spilled_bytes(code, target); bytes < least) least = bytes, best = std::move(code);
    if (least == 0 || ++all_tries == kMostTries) break;
  }
  return best;
}

}  // namespace upfuse::runtime
