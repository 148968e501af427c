#pragma once

// Decides which nodes share a kernel. A node outside every group is recomputed wherever it is read.

#include <array>
#include <map>

#include "ir/graph/graph.h"

namespace upfuse::compiler {

/// Depth, height and width. Tensors of lower rank have 1 in the leading places.
using Triple = std::array<int64_t, 3>;

inline int64_t volume(const Triple& box) { return box[0] * box[1] * box[2]; }

/// The most values of one cell, phases times channels, that a tile kernel holds in registers.
constexpr int64_t kMaxCellValues = 256;

/// How a member's shape derives from its group's full shape.
struct Level {
  /// In a tile: the product of the pools so far.
  Triple pool{1, 1, 1};
  /// Reduced over the channels in a tile, and over the row in a row kernel.
  bool reduced = false;
  /// In a tile: reduced over the last axis.
  bool narrowed = false;

  friend bool operator==(const Level&, const Level&) = default;
};

struct Group {
  enum Kind {
    Tile,  ///< a convolution and its epilogue
    Rows,  ///< reductions over the same axes, and the ops between and after them
    Map,   ///< one node
  };
  Kind kind;
  ir::NodeId anchor;
  std::map<ir::NodeId, Level> members;
  /// The members that something outside the group reads.
  std::vector<ir::NodeId> stored = {};
  /// In a tile: reductions over all pixels of a member. The tile leaves partial results for their own group to merge.
  std::vector<ir::NodeId> gathered = {};
  /// In a tile: stored members whose only reader is a concatenation, which they are written into.
  std::map<ir::NodeId, ir::NodeId> concatenated = {};
  /// Why the group ends where it does: the reason for each node that could not join.
  std::map<ir::NodeId, std::string> refusals = {};

  /// The smallest box of pixels that holds whole windows of every pool.
  [[nodiscard]] Triple pool() const;
  [[nodiscard]] bool reduces() const;
  [[nodiscard]] bool narrows() const;
  /// True for a member, and for a reduction that the group gathers.
  [[nodiscard]] bool serves(ir::NodeId id) const;
};

/// The groups, in an order in which they can run.
std::vector<Group> fuse(const ir::Graph& graph);

/// Roughly the instructions that the node itself takes for one element.
int own_cost(const ir::Node& node);

}  // namespace upfuse::compiler
