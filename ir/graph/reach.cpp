#include "ir/graph/reach.h"

#include <numeric>

namespace upfuse::ir {
namespace {

Reach blocked_by(NodeId id) { return {.obstacle = id}; }

Reach through_convolution(const Reach& reach, const ConvAxis& axis) {
  const int64_t farthest = axis.dilation * (axis.kernel - 1);
  const Reach wide{reach.up * axis.up, reach.down * axis.down,
                   reach.first * axis.down + reach.up * (axis.shift - std::max<int64_t>(farthest, 0)),
                   reach.last * axis.down + reach.up * (axis.shift - std::min<int64_t>(farthest, 0))};
  // Positions are whole numbers, so the bounds can be rounded inwards.
  const int64_t common = std::gcd(wide.up, wide.down);
  return {wide.up / common, wide.down / common, ceil_div(wide.first, common), floor_div(wide.last, common)};
}

/// What lies beyond an end is a copy of something near that end, which the outputs there must reach as well.
Reach through_padding(const Graph& graph, NodeId id, Reach reach, const Padding& padding, int axis) {
  const int64_t before = padding.before[axis];
  const int64_t after = padding.after[axis];
  const bool reflects = padding.boundary == Boundary::Reflect;
  reach.first -= reach.up * before;
  reach.last -= reach.up * before;
  if (before > 0) reach.last = std::max(reach.last, reflects ? reach.up * before : 0);
  if (after == 0) return reach;
  const Size innermost = graph[graph[id].operands[0]].shape[axis] - 1 - (reflects ? after : 0);
  for (const NodeId output : graph.outputs) {
    const Size distance = innermost * reach.up - (graph[output].shape[axis] - 1) * reach.down;
    if (!distance.is_fixed()) return blocked_by(id);
    reach.first = std::min(reach.first, distance.hint());
  }
  return reach;
}

Reach into_operands(const Graph& graph, NodeId id, const Reach& reach, int axis) {
  const Node& node = graph[id];
  if (reach.obstacle || node.as<Pointwise>() != nullptr) return reach;
  if (const auto* conv = node.as<Convolution>()) return through_convolution(reach, conv->axes[axis - 2]);
  const std::optional<Padding> padding = padding_of(graph, id);
  return padding ? through_padding(graph, id, reach, *padding, axis) : blocked_by(id);
}

}  // namespace

std::vector<std::optional<Reach>> find_reach(const Graph& graph, int axis) {
  std::vector<std::optional<Reach>> reaches(graph.size());
  for (const NodeId output : graph.outputs) reaches[output] = Reach();
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!reaches[id] || graph[id].operands.empty()) continue;
    const Reach own = into_operands(graph, id, *reaches[id], axis);
    for (const NodeId operand : graph[id].operands) {
      std::optional<Reach>& known = reaches[operand];
      if (graph[operand].known_at_bind || (known && known->obstacle)) continue;
      if (!known || own.obstacle) {
        known = own;
      } else if (known->up != own.up || known->down != own.down || graph[operand].rank() != graph[id].rank()) {
        known = blocked_by(id);
      } else {
        known->first = std::min(known->first, own.first);
        known->last = std::max(known->last, own.last);
      }
    }
  }
  return reaches;
}

std::optional<Padding> padding_of(const Graph& graph, NodeId id) {
  constexpr int64_t kMostAdded = 1024;
  const Node& node = graph[id];
  const auto* reindex = node.as<Reindex>();
  if (reindex == nullptr || !reindex->map.guards.empty() || graph[node.operands[0]].rank() != node.rank()) return {};
  const Shape& source = graph[node.operands[0]].shape;
  const Shape& coordinates = reindex->map.coordinates;
  for (const Boundary boundary : {Boundary::Reflect, Boundary::Replicate}) {
    Padding padding{boundary, {}, {}};
    for (int axis = 0; axis < node.rank() && std::ssize(padding.before) == axis; ++axis) {
      const Size added = node.shape[axis] - source[axis];
      if (!added.is_fixed() || added.hint() > (axis < 2 ? 0 : kMostAdded)) return {};
      for (int64_t before = 0; before <= added.hint() && std::ssize(padding.before) == axis; ++before) {
        IndexMap map = IndexMap::identity(node.shape);
        map.coordinates[axis] = map.coordinates[axis] - before;
        if (added != 0) map.extend(axis, source[axis], boundary);
        if (map.coordinates[axis] != coordinates[axis]) continue;
        padding.before.push_back(before);
        padding.after.push_back(added.hint() - before);
      }
    }
    if (std::ssize(padding.before) == node.rank()) return padding;
  }
  return {};
}

}  // namespace upfuse::ir
