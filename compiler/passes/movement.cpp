// Moves a pointwise op in front of a permutation, a repetition, a padding or a concatenation. It then has no more
// elements to work on, and can join the kernel that computes them, while the movement meets the next one or a
// convolution.

#include <llvm/ADT/STLExtras.h>

#include "compiler/passes/rules.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

bool can_wait(const Match& match, NodeId id) {
  const Node& node = match.graph[id];
  const auto* reindex = node.as<Reindex>();
  if (reindex == nullptr || !reindex->map.guards.empty() || node.shape != match.node.shape) return false;
  const Node& source = match.graph[node.operands[0]];
  const auto reads = match.reads.find(id);
  // Crops move the other way.
  return reads != match.reads.end() && reads->second == llvm::count(match.node.operands, id) && !source.known_at_bind &&
         (source.rank() == node.rank() || match.node.is("copy")) && !reindex->map.crop_offsets(node.shape) &&
         product(hints(source.shape)) <= product(hints(node.shape));
}

/// What gives the operand `id` when it is moved as in `moved`, if that takes no work at a run.
Replacement before_the_move(Graph& graph, NodeId id, const Node& moved) {
  const Node node = graph[id];
  const Shape source = graph[moved.operands[0]].shape;
  const Shape& coordinates = moved.as<Reindex>()->map.coordinates;
  if (const auto* reindex = node.as<Reindex>(); reindex != nullptr && !node.known_at_bind) {
    const bool is_alike = node.shape == moved.shape && graph[node.operands[0]].shape == source &&
                          reindex->map.coordinates == coordinates && reindex->map.guards.empty();
    return is_alike ? Replacement(node.operands[0]) : Replacement();
  }
  if (node.shape.empty()) return id;
  if (!node.known_at_bind) return {};
  Shape shape(source.size(), 1);
  IndexMap map{Shape(node.rank())};
  for (int own = 0, axis = moved.rank() - node.rank(); own < node.rank(); ++own, ++axis) {
    if (node.shape[own] == 1) continue;
    const auto from =
        static_cast<int>(llvm::find(coordinates, Size::coordinate(axis, node.shape[own])) - coordinates.begin());
    if (from == std::ssize(source) || source[from] != node.shape[own]) return {};
    shape[from] = source[from];
    map.coordinates[own] = Size::coordinate(from, shape[from]);
  }
  return graph.add({Reindex{map}, {id}, shape});
}

/// True for a node whose pixels are whole pixels of at most half as many.
bool enlarges(const Graph& graph, const Node& node) {
  if (const auto* concat = node.as<Concat>())
    return concat->axis > 1 && llvm::all_of(node.operands, [&](NodeId piece) { return enlarges(graph, graph[piece]); });
  const auto* reindex = node.as<Reindex>();
  if (reindex == nullptr || !reindex->map.guards.empty()) return false;
  const Shape& source = graph[node.operands[0]].shape;
  if (source.size() != node.shape.size() || 2 * elements(source).hint() > elements(node.shape).hint()) return false;
  Shape in_first = IndexMap::identity(node.shape).coordinates;
  const Size channel = std::exchange(in_first[1], 0);
  Shape expected = compose({in_first}, reindex->map)->coordinates;
  expected[1] = channel;
  return source[1] == node.shape[1] && reindex->map.coordinates == expected;
}

/// The convolution of one tap on what the node enlarges, and then enlarged.
NodeId convolve_first(Graph& graph, Node conv, NodeId id) {
  Node node = graph[id];
  node.shape[1] = conv.shape[1];
  if (auto* reindex = std::get_if<Reindex>(&node.detail)) {
    conv.operands[Convolution::Input] = node.operands[0];
    conv.shape = graph[node.operands[0]].shape;
    conv.shape[1] = node.shape[1];
    reindex->map.coordinates[1] = Size::coordinate(1, node.shape[1]);
    node.operands[0] = graph.add(conv);
  } else {
    for (NodeId& piece : node.operands) piece = convolve_first(graph, conv, piece);
  }
  return graph.add(node);
}

}  // namespace

bool has_one_tap(const Convolution& conv) {
  return llvm::all_of(conv.axes, [](const ConvAxis& axis) {
    return axis.kernel == 1 && axis.up == 1 && axis.down == 1 && axis.shift == 0;
  });
}

// Only where the result meets another large tensor, so that it need not be stored at that size.
Replacement enlarge_later(const Match& match) {
  Graph& graph = match.graph;
  const auto is_large = [&](NodeId id) { return graph[id].shape == match.node.shape; };
  if (match.node.as<Pointwise>() == nullptr || llvm::count_if(match.node.operands, is_large) < 2) return {};
  Node node = match.node;
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    const Node conv = match.operand(i);
    if (conv.as<Convolution>() == nullptr || !match.owns[i] || !has_one_tap(*conv.as<Convolution>())) continue;
    const NodeId input = conv.operands[Convolution::Input];
    if (std::equal(conv.shape.begin() + 2, conv.shape.end(), graph[input].shape.begin() + 2) &&
        enlarges(graph, graph[input]))
      node.operands[i] = convolve_first(graph, conv, input);
  }
  return node.operands == match.node.operands ? Replacement() : graph.add(node);
}

// As where the halves of a result are stacked to interleave them.
Replacement join_picks(const Match& match) {
  const auto* concat = match.node.as<Concat>();
  if (concat == nullptr || match.node.operands.size() < 2) return {};
  const Node first = match.operand(0), second = match.operand(1);
  const auto is_alike = [&](NodeId id) {
    const Node& piece = match.graph[id];
    return piece.as<Reindex>() != nullptr && piece.as<Reindex>()->map.guards.empty() &&
           piece.operands == first.operands && piece.shape == first.shape;
  };
  if (first.shape[concat->axis] != 1 || !llvm::all_of(match.node.operands, is_alike)) return {};
  const Size index = Size::coordinate(concat->axis, match.node.shape[concat->axis]);
  IndexMap map = first.as<Reindex>()->map;
  for (size_t axis = 0; axis < map.coordinates.size(); ++axis) {
    const Size step = second.as<Reindex>()->map.coordinates[axis] - map.coordinates[axis];
    for (int i = 0; i < std::ssize(match.node.operands); ++i) {
      if (!step.is_fixed() || match.operand(i).as<Reindex>()->map.coordinates[axis] != map.coordinates[axis] + step * i)
        return {};
    }
    map.coordinates[axis] = map.coordinates[axis] + step * index;
  }
  return match.graph.add({Reindex{map}, first.operands, match.node.shape});
}

// As where a causal decoder enlarges its first frame apart from the others.
Replacement join_continuation(const Match& match) {
  const auto* concat = match.node.as<Concat>();
  if (concat == nullptr) return {};
  const Graph& graph = match.graph;
  const Node last = graph[match.node.operands.back()];
  const auto is_alike = [&](NodeId id) {
    return graph[id].as<Reindex>() != nullptr && graph[id].as<Reindex>()->map.guards.empty() &&
           graph[id].operands == last.operands;
  };
  if (!llvm::all_of(match.node.operands, is_alike)) return {};
  const auto shifted = [&](const IndexMap& map, const Shape& shape, const Size& by) {
    IndexMap shift = IndexMap::identity(shape);
    shift.coordinates[concat->axis] = shift.coordinates[concat->axis] + by;
    return *compose(shift, map);
  };
  const Shape& shape = match.node.shape;
  const IndexMap map = shifted(last.as<Reindex>()->map, shape, last.shape[concat->axis] - shape[concat->axis]);
  Size start;
  for (const NodeId id : match.node.operands) {
    if (shifted(map, graph[id].shape, start).coordinates != graph[id].as<Reindex>()->map.coordinates) return {};
    start = start + graph[id].shape[concat->axis];
  }
  return match.graph.add({Reindex{map}, last.operands, shape});
}

// As in the shortcut of an encoder, which splits an axis only to average a few of its elements.
Replacement add_few_terms(const Match& match) {
  constexpr int64_t kMostTerms = 4;
  const auto* reduce = match.node.as<Reduce>();
  if (reduce == nullptr || reduce->reducer != Reducer::Sum || reduce->channel_block > 1 || reduce->axes.size() != 1)
    return {};
  Graph& graph = match.graph;
  const Node view = match.operand(0);
  const int axis = reduce->axes[0];
  const Size& terms = view.shape[axis];
  if (view.as<Reindex>() == nullptr || view.rank() <= graph[view.operands[0]].rank() || !terms.is_fixed() ||
      terms.hint() > kMostTerms)
    return {};
  Replacement total;
  Shape start(view.rank());
  for (int64_t i = 0; i < terms.hint(); ++i) {
    start[axis] = i;
    const NodeId term = graph.copy(graph.crop(match.node.operands[0], start, match.node.shape), DType::Float32);
    total = total ? graph.apply("add", {*total, term}) : term;
  }
  return total;
}

// It starts from the reshape that drops the summed axis, which then undoes those that gave it to the pieces.
Replacement add_stacked(const Match& match) {
  const auto* reindex = match.node.as<Reindex>();
  if (reindex == nullptr || !reindex->map.guards.empty() || !match.owns[0]) return {};
  Graph& graph = match.graph;
  const Node sum = match.operand(0);
  const auto* reduce = sum.as<Reduce>();
  if (reduce == nullptr || reduce->reducer != Reducer::Sum || reduce->channel_block > 1) return {};
  const Node stack = graph[sum.operands[0]];
  const auto is_term = [&](NodeId piece) { return graph[piece].shape == sum.shape; };
  if (stack.as<Concat>() == nullptr || reduce->axes != std::vector{stack.as<Concat>()->axis} ||
      !llvm::all_of(stack.operands, is_term))
    return {};
  Replacement total;
  for (const NodeId piece : stack.operands) {
    const NodeId term = graph.add({*reindex, {piece}, match.node.shape});
    total = total ? graph.apply("add", {*total, term}) : term;
  }
  return total;
}

Replacement concatenate_later(const Match& match) {
  Graph& graph = match.graph;
  if (match.node.as<Pointwise>() == nullptr || match.node.is("copy") || !match.owns[0]) return {};
  Node concat = match.operand(0);
  const auto is_number = [&](NodeId id) { return graph.constant_value(id).has_value(); };
  // Where all pieces are inputs, no kernel is there to take the op.
  const auto is_input = [&](NodeId id) { return graph[id].as<Argument>() != nullptr; };
  if (concat.as<Concat>() == nullptr || !llvm::all_of(llvm::drop_begin(match.node.operands), is_number) ||
      llvm::all_of(concat.operands, is_input)) {
    return {};
  }
  for (NodeId& piece : concat.operands) {
    Node earlier = match.node;
    earlier.operands[0] = piece;
    earlier.shape = graph[piece].shape;
    piece = graph.add(earlier);
  }
  return graph.add(concat);
}

Replacement move_data_later(const Match& match) {
  if (match.node.as<Pointwise>() == nullptr) return {};
  // Widening waits, so that fewer bytes are moved.
  if (match.node.is("copy") && match.node.dtype == DType::Float32) return {};
  const auto found = llvm::find_if(match.node.operands, [&](NodeId id) { return can_wait(match, id); });
  if (found == match.node.operands.end()) return {};
  Node moved = match.graph[*found];
  Node earlier = match.node;
  earlier.shape = match.graph[moved.operands[0]].shape;
  for (NodeId& operand : earlier.operands) {
    const Replacement unmoved = before_the_move(match.graph, operand, moved);
    if (!unmoved) return {};
    operand = *unmoved;
  }
  moved.operands = {match.graph.add(earlier)};
  return match.graph.add(moved);
}

}  // namespace upfuse::compiler
