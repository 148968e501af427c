#pragma once

// A norm reads its input twice: for the statistics, and to apply them. Where the input is a cheap convolution's result,
// computing it twice is quicker than storing it and reading it back.

#include "compiler/partition/fusion.h"
#include "compiler/partition/partition.h"

namespace upfuse::compiler {

/// The tiles that are better computed twice.
std::vector<Group> choose_recomputation(const ir::Spec& spec, const ir::Graph& graph,
                                        const std::vector<Fusion>& fusions, const Target& target,
                                        const Estimator& estimator);

/// The graph in which what waits for the statistics of `groups` reads a second copy of them.
ir::Graph with_recomputation(const ir::Graph& graph, const std::vector<Group>& groups);

}  // namespace upfuse::compiler
