#pragma once

// The compiler's front door: from a spec to a plan.

#include "compiler/plan/plan.h"
#include "compiler/search/search.h"

namespace upfuse::compiler {

struct PlanOptions {
  SearchOptions search = {};
  /// Allows the algebraic rewrites.
  bool rewrites = true;
};

/// Gives a solution for each of some distinct problems.
using SolveAll = std::function<std::vector<Solution>(std::span<const KernelProblem* const>)>;

/// Asks for each distinct problem once. Without a solver it takes the schedules with the least estimated time.
Plan make_plan(const ir::Spec& spec, const Target& target, const PlanOptions& options, const SolveAll& solve_all = {});

}  // namespace upfuse::compiler
