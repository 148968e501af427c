#include "compiler/search/search.h"

#include "compiler/codegen/names.h"
#include "ir/text.h"

namespace upfuse::compiler {

std::vector<Schedule> find_schedules(const KernelProblem& problem, const Target& target, const SearchOptions& options,
                                     double range) {
  const std::string wanted = problem.convolves() ? options.schedule : "";
  Offers offers(wanted, range);
  std::string refusals;
  for (const Family* family : families()) {
    const Route barring = family->convolutions == Family::ByLibrary ? Route::Fused : Route::Cudnn;
    if (problem.convolves() != (family->convolutions != Family::None)) continue;
    if (problem.convolves() && options.route == barring) continue;
    const std::string refusal = family->offer(problem, target, offers);
    if (!refusal.empty()) refusals += str("\n  ", family->name, ": ", refusal);
  }
  std::vector<Schedule> schedules = std::move(offers).kept();
  if (!schedules.empty()) return schedules;
  ensure(!wanted.empty(), "no family serves this problem:", refusals, "\n", describe(problem));
  refusals += "\n  without these words it takes: " + find_schedules(problem, target, {options.route, ""})[0].words;
  throw NoSchedule(str("no schedule with ", quote(wanted), " can run ",
                       list_ops(problem.graph, {problem.group.anchor}).text, " on ", target.name(), refusals));
}

Solution solve_by_estimate(const KernelProblem& problem, const Target& target, const SearchOptions& options) {
  const Solve solve = [&](const KernelProblem& part) { return solve_by_estimate(part, target, options); };
  return std::make_shared<const KernelCode>(find_schedules(problem, target, options).front().code(solve));
}

}  // namespace upfuse::compiler
