#pragma once

#include "compiler/search/search.h"

namespace upfuse::runtime {

/// The likeliest schedule whose kernels do not spill registers, which no estimate foresees and which can cost a
/// factor of ten. It compiles to find out. Where all that it tries spill, it takes the one that spills least.
compiler::KernelCode solve_without_spills(const compiler::KernelProblem& problem, const compiler::Target& target,
                                          const compiler::SearchOptions& options, const compiler::Solve& solve);

/// The schedule's code, or one of its variants where that spills less.
compiler::KernelCode least_spilling(const compiler::Schedule& schedule, const compiler::Target& target,
                                    const compiler::Solve& solve);

/// What a schedule may spill and still be taken.
int64_t harmless_bytes(const compiler::KernelProblem& problem, const compiler::Target& target);

}  // namespace upfuse::runtime
