#pragma once

// Decides which nodes share a kernel. A node outside every group is computed wherever it is read.

#include "compiler/problem/group.h"

namespace upfuse::compiler {

/// A group in its graph.
struct Fusion {
  Group group;
  /// The members that something outside the group reads, and those of its statistics.
  std::vector<ir::NodeId> stored = {};
  /// In a tile: stored members whose only reader is a concatenation, which they are written into.
  std::map<ir::NodeId, ir::NodeId> concatenated = {};
  /// Why the group ends where it does: the reason for each node that could not join.
  std::map<ir::NodeId, std::string> refusals = {};
};

/// In an order in which they can run.
std::vector<Fusion> fuse(const ir::Graph& graph);

/// True for a concatenation of which a piece may have no elements, and so cannot be read.
bool has_empty_pieces(const ir::Node& node);

}  // namespace upfuse::compiler
