#pragma once

// A kernel that gathers leaves partial results for each piece of the pixels. Other kernels merge them.

#include "compiler/kernels/family.h"
#include "compiler/tiles/tile_problem.h"

namespace upfuse::compiler {

/// A temporary for each gather, as [sample][piece][channel], or with one sample for all where they are not separated.
std::vector<BufferId> add_partials(KernelCode& code, const KernelProblem& problem, const TileProblem& tile,
                                   const Size& pieces);

/// Appends the steps that make the statistics from those.
void merge_partials(KernelCode& code, const KernelProblem& problem, const TileProblem& tile,
                    const std::vector<BufferId>& partials, const Solve& solve);

}  // namespace upfuse::compiler
