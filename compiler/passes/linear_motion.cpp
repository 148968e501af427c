// Rules that take a sum or an average earlier, so that what follows has fewer elements to work on.

#include <algorithm>
#include <utility>

#include "compiler/passes/rules.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

bool is_sum(const Node& node) {
  const auto* reduce = node.as<Reduce>();
  return reduce != nullptr && reduce->reducer == Reducer::Sum && reduce->channel_block == 1;
}

/// Whether `mean` is the mean that a norm has taken of `x`.
bool is_mean_of(const Graph& graph, NodeId mean, NodeId x) {
  if (graph[mean].as<Reindex>() != nullptr) mean = graph[mean].operands[0];
  const auto* reduce = graph[mean].as<Reduce>();
  return reduce != nullptr && reduce->reducer == Reducer::Moments && reduce->field == 0 && graph[mean].operands[0] == x;
}

/// Inputs [begin, end) along an axis, all of which reach the output through the same stored taps.
struct Stretch {
  Size begin, end;
  std::vector<float> shares;
};

/// Cuts an axis into stretches: the middle, where every tap lands inside the output, and the inputs at the edges.
/// Empty where the sum cannot be moved.
std::vector<Stretch> stretches_of(const ConvAxis& axis, const Size& inputs, const Size& outputs) {
  constexpr int64_t kMostEdges = 6, kMostTaps = 1024;
  // Input i and tap k land on `up * i + dilation * k - shift`.
  const Size room = outputs - 1 + axis.shift - (inputs - 1) * axis.up;
  if (axis.down != 1 || !axis.mix.empty() || !room.is_fixed() || axis.kernel > kMostTaps) return {};
  const int64_t reach = axis.dilation * (axis.kernel - 1);
  const int64_t head = std::max<int64_t>(0, ceil_div(axis.shift - std::min<int64_t>(0, reach), axis.up));
  const int64_t tail = std::max<int64_t>(0, ceil_div(std::max<int64_t>(0, reach) - room.hint(), axis.up));
  if (head + tail > 0 && (!inputs.is_fixed() || head + tail > kMostEdges || head + tail + 2 > inputs.hint())) return {};
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i <= head + tail; ++i) {
    const int64_t begin = i <= head ? i : inputs.hint() - (head + tail + 1 - i);
    Stretch& stretch = stretches.emplace_back(Stretch{begin, i == head ? inputs - tail : begin + 1, {}});
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t output = axis.up * begin + axis.dilation * tap - axis.shift;
      stretch.shares.push_back(output >= 0 && output < outputs.hint() ? 1 : 0);
    }
    // A tap of weight 0 would turn an infinite input into NaN.
    if (std::count(stretch.shares.begin(), stretch.shares.end(), 1.0F) == 0) return {};
  }
  return stretches;
}

/// The sum of each stretch along `axis`.
NodeId sum_stretches(Graph& graph, NodeId x, int axis, const std::vector<Stretch>& stretches) {
  Shape offsets(graph[x].rank(), 0);
  Shape shape = graph[x].shape;
  std::vector<NodeId> sums;
  for (const Stretch& stretch : stretches) {
    offsets[axis] = stretch.begin;
    shape[axis] = stretch.end - stretch.begin;
    const NodeId piece = graph.crop(x, offsets, shape);
    sums.push_back(shape[axis] == 1 ? piece : graph.reduce(piece, {Reducer::Sum, {axis}}));
  }
  shape[axis] = std::ssize(sums);
  return graph.add({Concat{axis}, sums, shape});
}

}  // namespace

Replacement sum_before_convolution(const Match& match) {
  if (!is_sum(match.node) || !match.owns[0]) return {};
  Graph& graph = match.graph;
  Node node = match.operand(0);
  auto* conv = std::get_if<Convolution>(&node.detail);
  // The sums could leave float16's narrow range.
  if (conv == nullptr || node.dtype == DType::Float16) return {};
  NodeId& x = node.operands[Convolution::Input];
  std::vector<int> whole;
  std::vector<int> left;
  std::map<int, std::vector<Stretch>> with_edges;
  Size count = 1;
  for (const int axis : match.node.as<Reduce>()->axes) {
    const std::vector<Stretch> stretches =
        axis < 2 ? std::vector<Stretch>() : stretches_of(conv->axes[axis - 2], graph[x].shape[axis], node.shape[axis]);
    if (stretches.empty()) {
      left.push_back(axis);
      continue;
    }
    // One output that takes each stretch's sum through a tap of its own.
    ConvAxis& summed = conv->axes[axis - 2] = {std::ssize(stretches), 1, 1, -1, 0};
    for (const Stretch& stretch : stretches) summed.mix.push_back(stretch.shares);
    count = count * std::exchange(node.shape[axis], 1);
    if (stretches.size() == 1) whole.push_back(axis);
    if (stretches.size() > 1) with_edges[axis] = stretches;
  }
  if (whole.empty() && with_edges.empty()) return {};
  if (!whole.empty()) x = graph.reduce(x, {Reducer::Sum, whole});
  for (const auto& [axis, stretches] : with_edges) x = sum_stretches(graph, x, axis, stretches);
  conv->reshaped = true;
  const NodeId bias = std::exchange(node.operands[Convolution::Bias], graph.constant(0));
  const NodeId biases = graph.apply("mul", {bias, graph.extent(count)});
  const NodeId sum = graph.apply("add", {graph.add(node), biases});
  return left.empty() ? sum : graph.reduce(sum, {Reducer::Sum, left});
}

Replacement average_before_affine(const Match& match) {
  Graph& graph = match.graph;
  const bool sums = is_sum(match.node);
  if (!sums && !is_plain_average(graph, match.node)) return {};
  const Node affine = match.operand(0);
  // Another reader may get the value rounded, which the earlier average would not be the average of.
  if (!match.owns[0] && affine.dtype != DType::Float32) return {};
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
  // Summing before subtracting a mean would cancel the digits that the subtraction is there to keep. Moments keep them.
  if (sums && affine.is("sub") && is_mean_of(graph, other, x)) {
    const NodeId mean = graph.reduce(x, {Reducer::Moments, match.node.as<Reduce>()->axes});
    const NodeId centred = graph.apply("sub", {mean, other});
    return graph.apply("mul", {centred, graph.extent(count)});
  }
  if (sums && !scales && !graph[other].known_at_bind) return {};
  if (sums && !scales) other = graph.apply("mul", {other, graph.extent(count)});
  const NodeId earlier = graph.add({match.node.detail, {x}, match.node.shape});
  Node later = affine;
  later.operands = {earlier, other};
  later.shape = match.node.shape;
  return graph.add(later);
}

}  // namespace upfuse::compiler
