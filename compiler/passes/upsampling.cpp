// Rules that turn a convolution, with the upsampling before it or the pixel shuffle after it, into a transposed one,
// and back.

#include <llvm/ADT/STLExtras.h>

#include <set>

#include "compiler/passes/rules.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

constexpr int64_t kMaxTaps = 64;

/// Tensor cores pad a transposed convolution's channels to 8. Whether that wastes more than a pass over the result.
bool wastes_tensor_cores(int64_t outputs, int64_t phases, int64_t multiplies_per_output) {
  // About what a card multiplies while it writes an element and reads it back.
  constexpr int64_t kMultipliesPerPass = 1024;
  return outputs * phases >= 16 &&
         (round_up(outputs, 8) - outputs) * multiplies_per_output > outputs * kMultipliesPerPass;
}

/// A Reindex that stretches the pixels by `factors` and keeps the batch, and where its own result starts in that.
struct Stretch {
  Node whole;
  Ints factors;
  Shape start;
};

/// Less than one pixel's copies may be cut off the front, as a causal decoder does with frames.
std::optional<Stretch> stretch_of(const Graph& graph, const Node& node) {
  const auto* reindex = node.as<Reindex>();
  if (reindex == nullptr || !reindex->map.guards.empty() || node.rank() < 3) return {};
  const Shape& source = graph[node.operands[0]].shape;
  const Shape& coordinates = reindex->map.coordinates;
  Shape own = IndexMap::identity(node.shape).coordinates;
  if (source.size() != own.size() || source[0] != node.shape[0] || coordinates[0] != own[0]) return {};
  Stretch stretch{node, {}, Shape(own.size())};
  for (int axis = 2; axis < node.rank(); ++axis) {
    const int64_t factor = stretch.factors.emplace_back(ceil_div(node.shape[axis].hint(), source[axis].hint()));
    const Size& length = stretch.whole.shape[axis] = source[axis] * factor;
    const Size& start = stretch.start[axis] = length - node.shape[axis];
    if (!start.is_fixed() || start.hint() >= factor || coordinates[axis] != floor_div(own[axis] + start, factor))
      return {};
    own[axis] = Size::coordinate(axis, length) - start;
  }
  stretch.whole.detail = Reindex{*compose({own}, reindex->map)};
  return product(stretch.factors) > 1 ? std::optional(stretch) : std::nullopt;
}

/// Along one axis: each pixel is repeated `factor` times, and the first and the last some times more.
struct Repetition {
  int64_t factor, before, after;
};

std::optional<Repetition> repetition_of(const Node& node, int axis, const Size& source) {
  constexpr int64_t kMostAdded = 8;
  const Size own = Size::coordinate(axis, node.shape[axis]);
  for (int64_t added = 0; added <= kMostAdded; ++added) {
    const int64_t factor = (node.shape[axis].hint() - added) / source.hint();
    if (factor < 1 || node.shape[axis] != source * factor + added) continue;
    // A causal decoder has `fewer` copies of its first frame, which its padding makes up for.
    const auto is_padded = [&](int64_t before, int64_t fewer, Boundary boundary) {
      IndexMap padding{{own - before - fewer}};
      if (added + fewer > 0) padding.extend(0, source * factor - fewer, boundary);
      return node.as<Reindex>()->map.coordinates[axis] == floor_div(padding.coordinates[0] + fewer, factor);
    };
    for (int64_t before = 0; before <= added; ++before) {
      // A short reflection stays among the copies of the pixel at the edge.
      const bool is_short = std::max(before, added - before) < factor;
      if (is_padded(before, 0, Boundary::Replicate) || is_padded(before, factor - 1, Boundary::Replicate) ||
          (is_short && is_padded(before, 0, Boundary::Reflect)))
        return Repetition{factor, before, added - before};
    }
  }
  return {};
}

/// A Reindex that ends in repeating each pixel, as that repetition of another node.
Node with_repetition_apart(Graph& graph, const Node& node) {
  constexpr int64_t kMostRepeats = 8;
  const IndexMap& map = node.as<Reindex>()->map;
  const Shape own = IndexMap::identity(node.shape).coordinates;
  Node rest = node;
  Shape spread = own;
  Ints factors(node.rank(), 1);
  for (int axis = 2; axis < node.rank(); ++axis) {
    for (int64_t factor = kMostRepeats; factor > factors[axis]; --factor) {
      Shape first = own;
      first[axis] = floor_div(own[axis], factor) * factor;
      if (node.shape[axis].is_multiple_of(factor) && compose({first}, map)->coordinates == map.coordinates)
        factors[axis] = factor;
    }
    rest.shape[axis] = floor_div(node.shape[axis], factors[axis]);
    spread[axis] = Size::coordinate(axis, rest.shape[axis]) * factors[axis];
  }
  const Reindex picks{*compose({spread}, map)};
  const bool is_all = rest.shape == graph[node.operands[0]].shape && picks.map.keeps_order(rest.shape, rest.shape);
  if (product(factors) == 1 || is_all) return node;
  rest.detail = picks;
  Node repetition = graph[graph.repeat(graph.add(rest), factors)];
  repetition.origin = node.origin;
  return repetition;
}

/// Whether an ordinary convolution's taps all lie inside its input.
bool needs_no_padding(const ConvAxis& axis, const Size& inputs, const Size& outputs) {
  const Size last = (outputs - 1) * axis.down + axis.shift - axis.dilation * (axis.kernel - 1);
  return axis.dilation < 0 && axis.shift >= 0 && (inputs - last).range().low > 0;
}

/// The axis that gives what `axis` does on an input with each element repeated `factor` times.
ConvAxis upsampled_axis(const ConvAxis& axis, int64_t factor) {
  // Copy j of an input meets tap k at `dilation * k + j`.
  const int64_t reach = axis.dilation * (axis.kernel - 1);
  const int64_t lowest = std::min<int64_t>(0, reach);
  ConvAxis upsampled{std::abs(reach) + factor, factor, axis.down, 1, axis.shift - lowest};
  upsampled.mix.assign(upsampled.kernel, std::vector<float>(axis.kernel));
  for (int64_t k = 0; k < axis.kernel; ++k) {
    for (int64_t j = 0; j < factor; ++j) upsampled.mix[axis.dilation * k + j - lowest][k] = 1;
  }
  return upsampled;
}

/// Applies a pixel shuffle to the convolutions and pointwise ops that only it reads.
class ShuffleFolder {
 public:
  ShuffleFolder(const Match& match, const Stretch& stretch)
      : graph_(match.graph),
        shuffle_(stretch.whole),
        coordinates_(shuffle_.as<Reindex>()->map.coordinates),
        source_(match.operand(0).shape),
        factors_(stretch.factors) {}

  /// Whether it spreads channels over the pixels of each cell, in the same way for all cells and samples.
  [[nodiscard]] bool is_shuffle() const {
    std::vector<Size> dims;
    coordinates_[1].list_dims(dims);
    if (!dims.empty() || !source_[1].is_fixed() || shuffle_.shape[1] * product(factors_) != source_[1]) return false;
    for (int axis = 0; axis < shuffle_.rank(); ++axis) {
      if (axis == 1 || (axis > 1 && source_[axis] == 1)) continue;
      Shape next = IndexMap::identity(shuffle_.shape).coordinates;
      next[axis] = next[axis] + (axis == 0 ? 1 : factors_[axis - 2]);
      if (coordinates_[1].with_coordinates(next) != coordinates_[1]) return false;
    }
    return true;
  }

  Replacement run(const std::map<NodeId, int>& reads) {
    // Operands come before their users, so all readers of the last open node have been seen.
    std::map<NodeId, int> open{{shuffle_.operands[0], 1}};
    std::set<NodeId> own;
    while (!open.empty()) {
      const auto [id, count] = *open.rbegin();
      open.erase(id);
      const Node& node = graph_[id];
      if (!reads.contains(id) || reads.at(id) != count || node.shape != source_) continue;
      if (node.as<Pointwise>() == nullptr && !takes_shuffle(node)) continue;
      own.insert(id);
      if (node.as<Pointwise>() == nullptr) continue;
      for (const NodeId operand : node.operands) ++open[operand];
    }
    for (const NodeId id : own) {
      Node node = graph_[id];
      if (node.as<Convolution>() != nullptr) {
        folded_[id] = fold(node);
      } else if (llvm::any_of(node.operands, [&](NodeId operand) { return folded_.contains(operand); })) {
        for (NodeId& operand : node.operands) operand = shuffled(operand);
        node.shape = shuffle_.shape;
        folded_[id] = graph_.add(node);
      }
    }
    return folded_.empty() ? Replacement() : folded_.at(shuffle_.operands[0]);
  }

 private:
  [[nodiscard]] bool takes_shuffle(const Node& node) const {
    const auto* conv = node.as<Convolution>();
    if (conv == nullptr || conv->groups != 1) return false;
    const int64_t multiplies = elements(graph_[node.operands[Convolution::Weight]].shape).hint() / node.shape[1].hint();
    if (wastes_tensor_cores(shuffle_.shape[1].hint(), product(factors_), multiplies)) return false;
    for (size_t i = 0; i < factors_.size(); ++i) {
      const ConvAxis& axis = conv->axes[i];
      const bool is_dense = axis.up == 1 && axis.down == 1 && (axis.kernel == 1 || std::abs(axis.dilation) == 1);
      if (factors_[i] > 1 && (!is_dense || !axis.mix.empty() || axis.kernel * factors_[i] > kMaxTaps)) return false;
    }
    return true;
  }

  /// `id`, which broadcasts to the shuffle's operand, after the shuffle.
  NodeId shuffled(NodeId id) {
    if (folded_.contains(id)) return folded_.at(id);
    const Shape own = graph_[id].shape;
    if (elements(own) == 1) return id;
    IndexMap map{Shape(coordinates_.end() - std::ssize(own), coordinates_.end())};
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (own[axis] == 1) map.coordinates[axis] = 0;
    }
    Shape shape = shuffle_.shape;
    if (is_constant_along(own, shuffle_.rank(), 0)) shape[0] = 1;
    return graph_.add({Reindex{map}, {id}, shape});
  }

  /// Tap `factor * k + p` of the result is a tap of the channel that goes to pixel p of a cell.
  NodeId fold(Node node) {
    auto& conv = std::get<Convolution>(node.detail);
    const int outputs = conv.transposed ? 1 : 0;
    NodeId& weight = node.operands[Convolution::Weight];
    Shape filters = graph_[weight].shape;
    filters[outputs] = shuffle_.shape[1];
    for (size_t i = 0; i < factors_.size(); ++i) filters[i + 2] = filters[i + 2] * factors_[i];
    IndexMap map = IndexMap::identity(filters);
    Shape in_cell{0, map.coordinates[outputs]};
    for (size_t i = 0; i < factors_.size(); ++i) {
      const int64_t factor = factors_[i];
      Size& tap = map.coordinates[i + 2];
      in_cell.push_back(floor_mod(tap, factor));
      if (factor == 1) continue;
      ConvAxis& axis = conv.axes[i];
      const bool is_reversed = axis.dilation < 0;
      tap = is_reversed ? axis.kernel - 1 - floor_div(tap, factor) : floor_div(tap, factor);
      axis = {axis.kernel * factor, factor, 1, 1, (axis.shift + (is_reversed ? axis.kernel - 1 : 0)) * factor};
    }
    map.coordinates[outputs] = coordinates_[1].with_coordinates(in_cell);
    weight = graph_.add({Reindex{map}, {weight}, filters});
    conv.reshaped = true;
    node.shape = shuffle_.shape;
    // These now differ between the pixels of a cell.
    const NodeId scale = shuffled(std::exchange(node.operands[Convolution::Scale], graph_.constant(1)));
    const NodeId bias = shuffled(std::exchange(node.operands[Convolution::Bias], graph_.constant(0)));
    NodeId result = graph_.add(node);
    if (graph_.constant_value(scale) != 1.0F) result = graph_.apply("mul", {result, scale});
    return graph_.constant_value(bias) == 0.0F ? result : graph_.apply("add", {result, bias});
  }

  Graph& graph_;
  const Node& shuffle_;
  Shape coordinates_, source_;
  Ints factors_;
  std::map<NodeId, NodeId> folded_;
};

}  // namespace

Replacement fold_upsampling(const Match& match) {
  if (match.node.as<Convolution>() == nullptr) return {};
  Node input = match.operand(Convolution::Input);
  if (input.as<Reindex>() == nullptr || !input.as<Reindex>()->map.guards.empty()) return {};
  input = with_repetition_apart(match.graph, input);
  const auto* reindex = input.as<Reindex>();
  const Shape source = match.graph[input.operands[0]].shape;
  if (source.size() != input.shape.size()) return {};
  for (const int axis : {0, 1}) {
    if (source[axis] != input.shape[axis] || reindex->map.coordinates[axis] != Size::coordinate(axis, source[axis]))
      return {};
  }
  Node node = match.node;
  auto& conv = std::get<Convolution>(node.detail);
  bool saves = false;
  // The source, with its edges replicated as far as the input's.
  Shape padded = source;
  IndexMap padding = IndexMap::identity(source);
  for (int i = 2; i < input.rank(); ++i) {
    const std::optional<Repetition> repetition = repetition_of(input, i, source[i]);
    if (!repetition) return {};
    const auto [factor, before, after] = *repetition;
    if (before + after > 0) {
      padded[i] = source[i] + ceil_div(before, factor) + ceil_div(after, factor);
      padding.coordinates[i] = Size::coordinate(i, padded[i]) - ceil_div(before, factor);
      padding.extend(i, source[i], Boundary::Replicate);
    }
    if (factor == 1) continue;
    ConvAxis& axis = conv.axes[i - 2];
    const int64_t spacing = axis.kernel == 1 ? 0 : std::abs(axis.dilation);
    // Taps further apart would leave some of weight 0 between them, which turn an infinite input into NaN.
    if (axis.up != 1 || !axis.mix.empty() || spacing > factor || spacing * axis.kernel + factor > kMaxTaps) return {};
    if (before + after > 0 && !needs_no_padding(axis, input.shape[i], node.shape[i])) return {};
    axis.shift += round_up(before, factor) - before;
    const ConvAxis upsampled = upsampled_axis(axis, factor);
    saves |= upsampled.kernel < axis.kernel * factor;
    axis = upsampled;
  }
  if (!saves) return {};
  conv.reshaped = true;
  node.operands[Convolution::Input] =
      padded == source
          ? input.operands[0]
          : match.graph.add(
                {.detail = Reindex{padding}, .operands = input.operands, .shape = padded, .origin = input.origin});
  if (input.origin) node.absorbed.push_back(input.origin->op);
  return match.graph.add(node);
}

// With `o + shift == up * q + p`, output o is pixel q of channel p, which takes taps `up * j + p`.
Replacement take_phases_as_channels(const Match& match) {
  Node node = match.node;
  auto* conv = std::get_if<Convolution>(&node.detail);
  if (conv == nullptr || conv->groups != 1 || !conv->allows_tensor_cores) return {};
  int64_t phases = 1;
  int64_t multiplies = match.operand(Convolution::Input).shape[1].hint();
  for (const ConvAxis& axis : conv->axes) {
    // Phases with fewer taps would need weights of 0, which turn an infinite input into NaN.
    if (axis.down != 1 || axis.dilation != 1 || axis.kernel % axis.up != 0 || !axis.mix.empty()) return {};
    phases *= axis.up;
    multiplies *= axis.kernel / axis.up;
  }
  if (!wastes_tensor_cores(node.shape[1].hint(), phases, multiplies)) return {};

  Graph& graph = match.graph;
  const int outputs = conv->transposed ? 1 : 0;
  Shape filters = match.operand(Convolution::Weight).shape;
  filters[outputs] = node.shape[1] = node.shape[1] * phases;
  for (size_t i = 0; i < conv->axes.size(); ++i) filters[i + 2] = conv->axes[i].kernel / conv->axes[i].up;
  IndexMap weights = IndexMap::identity(filters);
  IndexMap shuffle = IndexMap::identity(match.node.shape);
  Size& channel = weights.coordinates[outputs];
  for (size_t i = conv->axes.size(); i-- > 0;) {
    const int64_t up = conv->axes[i].up;
    weights.coordinates[i + 2] = weights.coordinates[i + 2] * up + floor_mod(channel, up);
    channel = floor_div(channel, up);
  }
  for (size_t i = 0; i < conv->axes.size(); ++i) {
    ConvAxis& axis = conv->axes[i];
    const int64_t first = floor_div(axis.shift, axis.up);
    const int64_t rest = axis.shift - first * axis.up;
    Size& pixel = shuffle.coordinates[i + 2];
    shuffle.coordinates[1] = shuffle.coordinates[1] * axis.up + floor_mod(pixel + rest, axis.up);
    pixel = floor_div(pixel + rest, axis.up);
    node.shape[i + 2] = ceil_div(node.shape[i + 2] + rest, axis.up);
    axis = {axis.kernel / axis.up, 1, 1, 1, first};
  }
  conv->reshaped = true;
  node.operands = {node.operands[Convolution::Input],
                   graph.add({Reindex{weights}, {node.operands[Convolution::Weight]}, filters}), graph.constant(1),
                   graph.constant(0)};
  const NodeId shuffled = graph.add({Reindex{shuffle}, {graph.add(node)}, match.node.shape});
  return graph.apply("add", {graph.apply("mul", {shuffled, match.node.operands[Convolution::Scale]}),
                             match.node.operands[Convolution::Bias]});
}

Replacement fold_pixel_shuffle(const Match& match) {
  const std::optional<Stretch> stretch = stretch_of(match.graph, match.node);
  if (!stretch) return {};
  ShuffleFolder folder(match, *stretch);
  const Replacement folded = folder.is_shuffle() ? folder.run(match.reads) : Replacement();
  return folded ? match.graph.crop(*folded, stretch->start, match.node.shape) : folded;
}

}  // namespace upfuse::compiler
