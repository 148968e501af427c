#pragma once

// How far the outputs of a graph reach back into each value.

#include "ir/graph/graph.h"

namespace upfuse::ir {

/// Along one axis, output o reads a value only from `(down * o + first) / up` to `(down * o + last) / up`.
struct Reach {
  int64_t up = 1, down = 1, first = 0, last = 0;
  /// If set, there is no such bound, because of this node.
  std::optional<NodeId> obstacle = {};
};

/// For each node, of all outputs together. Empty for weights, and for what no output reads.
std::vector<std::optional<Reach>> find_reach(const Graph& graph, int axis);

/// For each axis, the elements that are put before and after.
struct Padding {
  Boundary boundary;
  Ints before, after;
};

/// Empty unless the node only reflects or replicates its operand's pixels at the borders.
std::optional<Padding> padding_of(const Graph& graph, NodeId id);

}  // namespace upfuse::ir
