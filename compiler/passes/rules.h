#pragma once

// A pass is a rule that is offered each node in turn, while the graph is built anew.

#include <optional>

#include "compiler/passes/passes.h"

namespace upfuse::compiler {

struct Match {
  /// The graph so far, to which the rule adds.
  ir::Graph& graph;
  /// Its operands are nodes of `graph`.
  const ir::Node& node;
  /// For each operand, whether this node is its only reader.
  std::vector<bool> owns;
  /// How often each node of `graph` is read. Those that a rule has added may be missing.
  const std::map<ir::NodeId, int>& reads;

  /// A copy, since adding to the graph moves its nodes.
  [[nodiscard]] ir::Node operand(int index) const { return graph[node.operands[index]]; }
};

/// The node that stands in for the match, if the rule applies.
using Replacement = std::optional<ir::NodeId>;

// simplify.cpp
Replacement fold_constants(const Match& match);
Replacement join_index_maps(const Match& match);
Replacement simplify(const Match& match);

// movement.cpp
Replacement move_data_later(const Match& match);
Replacement concatenate_later(const Match& match);
Replacement join_picks(const Match& match);
Replacement join_continuation(const Match& match);
Replacement enlarge_later(const Match& match);
Replacement add_stacked(const Match& match);
Replacement add_few_terms(const Match& match);

// frames.cpp
Replacement take_batch_as_frames(const Match& match);

// conv_folding.cpp
Replacement fold_bias(const Match& match);
Replacement fold_scale(const Match& match);
Replacement fold_average_pool(const Match& match);

// upsampling.cpp
Replacement fold_upsampling(const Match& match);
Replacement fold_pixel_shuffle(const Match& match);
Replacement take_phases_as_channels(const Match& match);

// linear_motion.cpp
Replacement average_before_affine(const Match& match);
Replacement sum_before_convolution(const Match& match);

// snake.cpp
Replacement join_snake(const Match& match);

// padding.cpp
Replacement fold_zero_padding(const Match& match);
Replacement drop_idle_taps(const Match& match);

// crops.cpp
Replacement crop_earlier(const Match& match);

inline bool is_plain_average(const ir::Graph& graph, const ir::Node& node) {
  const auto* window = node.as<ir::Window>();
  return window != nullptr && window->pool.kind == ir::PoolOp::Average && has_whole_windows(graph, node);
}

/// True when a value of `shape`, broadcast to `rank` axes, is constant along `axis`.
inline bool is_constant_along(const Shape& shape, int rank, int axis) {
  const int own = axis - (rank - static_cast<int>(shape.size()));
  return own < 0 || shape[own] == 1;
}

}  // namespace upfuse::compiler
