#pragma once

// A norm reads its input twice: for the statistics, and to apply them. Where the input is a cheap convolution's result,
// computing it twice is quicker than storing it and reading it back.

#include "compiler/fusion.h"

namespace upfuse::compiler {

/// True for a tile whose stored results are read only by pointwise ops that wait for the statistics which it gathers.
bool can_recompute(const ir::Graph& graph, const std::vector<std::vector<ir::NodeId>>& users, const Group& group);

/// The graph in which those ops read a second copy of each of `groups`, made after its statistics.
ir::Graph with_recomputation(const ir::Graph& graph, const std::vector<Group>& groups);

}  // namespace upfuse::compiler
