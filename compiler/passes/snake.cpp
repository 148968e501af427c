// Finds the snake activation, `x + c * sin(a * x)^2`, in the ops that models write it with. Beside x, the hardware's
// sine is exact enough for any angle, and it takes a third of the instructions.

#include "compiler/passes/rules.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

/// The other operand, if the node is `function` of `one` and another.
std::optional<NodeId> partner_in(const Node& node, std::string_view function, NodeId one) {
  if (!node.is(function) || (node.operands[0] != one && node.operands[1] != one)) return {};
  return node.operands[node.operands[0] == one ? 1 : 0];
}

/// The a of `sin(a * x)^2`.
Replacement frequency_of(Graph& graph, NodeId square, NodeId x) {
  const Node& node = graph[square];
  if (!node.is("mul") || node.operands[0] != node.operands[1] || !graph[node.operands[0]].is("sin")) return {};
  const NodeId angle = graph[node.operands[0]].operands[0];
  return angle == x ? graph.constant(1) : partner_in(graph[angle], "mul", x);
}

Replacement snake_of(const Match& match, NodeId x, NodeId term) {
  Graph& graph = match.graph;
  if (graph[x].known_at_bind) return {};
  const auto snake = [&](NodeId frequency, NodeId amplitude) {
    Node node = match.node;
    node.detail = Pointwise{&function_named("snake")};
    node.operands = {x, frequency, amplitude};
    if (node.origin) node.origin = std::make_shared<const Origin>(Origin{node.origin->op, "snake", "snake"});
    return graph.add(node);
  };
  if (const Replacement frequency = frequency_of(graph, term, x)) return snake(*frequency, graph.constant(1));
  const Node scaled = graph[term];
  for (int side = 0; side < (scaled.is("mul") ? 2 : scaled.is("div") ? 1 : 0); ++side) {
    const NodeId other = scaled.operands[1 - side];
    if (const Replacement frequency = frequency_of(graph, scaled.operands[side], x))
      return snake(*frequency, scaled.is("mul") ? other : graph.apply("reciprocal", {other}));
  }
  return {};
}

}  // namespace

Replacement join_snake(const Match& match) {
  if (!match.node.is("add")) return {};
  const std::vector<NodeId>& operands = match.node.operands;
  const Replacement snake = snake_of(match, operands[0], operands[1]);
  return snake ? snake : snake_of(match, operands[1], operands[0]);
}

}  // namespace upfuse::compiler
