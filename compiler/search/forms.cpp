#include "compiler/search/forms.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/problem/winograd.h"
#include "compiler/search/families.h"

namespace upfuse::compiler {

bool changes_form(const KernelProblem& problem, const Target& target, const SearchOptions& options) try {
  // Estimates are for a kernel alone. In a model the card's power limit slows the multiplies, and not the passes.
  constexpr double kSustainedGain = 1.08;
  const DType dtype = problem.anchor().dtype;
  const bool may_transform = takes_winograd(options.wanted) && !winograd::axes_of(problem.anchor()).empty();
  if (!may_transform && (!problem.range_factors || dtype != DType::Float32)) return false;
  const auto narrows = [&](const Choice& choice) { return choice.key == "operands" && choice.value != name_of(dtype); };
  const auto transforms = [](const Schedule& schedule) { return schedule.choices.has("winograd"); };
  const std::vector<Schedule> best =
      find_schedules(problem, target, options, may_transform && !problem.needs_pass ? kSustainedGain : 1);
  return llvm::any_of(best, transforms) || llvm::any_of(best[0].choices.list, narrows);
} catch (const NoSchedule&) {
  // The user's words may fit only the problem that it becomes.
  return false;
}

}  // namespace upfuse::compiler
