#include "runtime/tune/spill_check.h"

#include <llvm/Support/Threading.h>

#include <future>

#include "runtime/cache/kernel_cache.h"

namespace upfuse::runtime {
namespace {

/// Its first words, which fix the accumulators.
std::string shape_of(const compiler::Schedule& schedule) {
  size_t end = 0;
  for (int word = 0; word < 4 && end != std::string::npos; ++word) end = schedule.words.find(' ', end + 1);
  return schedule.words.substr(0, end);
}

std::vector<compiler::Schedule> runners_up(const compiler::Schedule& likeliest, std::vector<compiler::Schedule> all) {
  constexpr size_t kMost = 9;
  constexpr int kMostOfShape = 2;
  std::map<std::string, int> tries{{shape_of(likeliest), 1}};
  std::vector<compiler::Schedule> chosen;
  for (compiler::Schedule& schedule : all) {
    if (chosen.size() < kMost && schedule.words != likeliest.words && ++tries[shape_of(schedule)] <= kMostOfShape)
      chosen.push_back(std::move(schedule));
  }
  return chosen;
}

}  // namespace

compiler::KernelCode solve_without_spills(const compiler::KernelProblem& problem, const compiler::Target& target,
                                          const compiler::SearchOptions& options, const compiler::Solve& solve) {
  constexpr double kRange = 1.6;
  const compiler::Schedule likeliest = find_schedules(problem, target, options).front();
  compiler::KernelCode best = likeliest.code(solve);
  int64_t least = spilled_bytes(best, target);
  if (least == 0) return best;
  const std::vector<compiler::Schedule> others =
      runners_up(likeliest, find_schedules(problem, target, options, kRange));
  // Where cores are to spare, later ones compile ahead. The choice does not depend on that.
  const size_t ahead = std::min(llvm::hardware_concurrency().compute_thread_count() / 4, 3U);
  std::vector<std::future<compiler::KernelCode>> codes;
  for (size_t i = 0; i < others.size() && least > 0; ++i) {
    while (codes.size() < std::min(others.size(), i + 1 + ahead)) {
      codes.push_back(std::async(std::launch::async, [&, index = codes.size()] {
        compiler::KernelCode code = others[index].code(solve);
        spilled_bytes(code, target);
        return code;
      }));
    }
    compiler::KernelCode code = codes[i].get();
    if (const int64_t bytes = spilled_bytes(code, target); bytes < least) least = bytes, best = std::move(code);
  }
  return best;
}

}  // namespace upfuse::runtime
