// Rules that take a sum or an average earlier, so that what follows has fewer elements to work on.

#include <algorithm>

#include "compiler/passes/rules.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

bool is_sum(const Node& node) {
  const auto* reduce = node.as<Reduce>();
  return reduce != nullptr && reduce->reducer == Reducer::Sum && reduce->channel_block == 1;
}

}  // namespace

Replacement average_before_affine(const Match& match) {
  Graph& graph = match.graph;
  const bool sums = is_sum(match.node);
  if (!sums && !is_plain_average(graph, match.node)) return {};
  const Node affine = match.operand(0);
  const bool scales = affine.is("mul") || affine.is("div");
  if (!scales && !affine.is("add") && !affine.is("sub")) return {};
  const NodeId x = affine.operands[0];
  NodeId other = affine.operands[1];
  if (graph[x].shape != affine.shape) return {};
  Size count = 1;
  for (int axis = 0; axis < affine.rank(); ++axis) {
    const bool combined = sums ? match.node.shape[axis] != affine.shape[axis] : axis >= 2;
    if (!combined) continue;
    if (!is_constant_along(graph[other].shape, affine.rank(), axis)) return {};
    count = count * affine.shape[axis];
  }
  // Summing before subtracting a mean would cancel the digits that the subtraction is there to keep.
  if (sums && !scales && !graph[other].known_at_bind) return {};
  if (sums && !scales) other = graph.apply("mul", {other, graph.extent(count)});
  const NodeId earlier = graph.add({match.node.detail, {x}, match.node.shape});
  return graph.add({affine.detail, {earlier, other}, match.node.shape});
}

}  // namespace upfuse::compiler
