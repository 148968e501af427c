#include "ir/graph/graph.h"

#include <algorithm>

#include "ir/text.h"

namespace upfuse::ir {

bool Node::is(std::string_view function) const {
  return as<Pointwise>() != nullptr && as<Pointwise>()->function->name == function;
}

std::vector<std::vector<NodeId>> Graph::users() const {
  std::vector<std::vector<NodeId>> users(nodes_.size());
  for (NodeId id = 0; id < size(); ++id) {
    for (const NodeId operand : nodes_[id].operands) {
      if (users[operand].empty() || users[operand].back() != id) users[operand].push_back(id);
    }
  }
  return users;
}

std::optional<float> Graph::constant_value(NodeId id) const {
  const auto* constant = nodes_[id].as<Constant>();
  return constant != nullptr ? std::optional(constant->value) : std::nullopt;
}

NodeId Graph::add(Node node) {
  const auto [place, is_new] = ids_.try_emplace(describe(node), size());
  if (!is_new) return place->second;
  if (const auto* argument = node.as<Argument>()) {
    node.known_at_bind = argument->is_weight;
  } else {
    const bool on_host =
        node.as<Constant>() != nullptr || node.as<Pointwise>() != nullptr || node.as<Reindex>() != nullptr;
    node.known_at_bind = on_host && elements(node.shape).is_fixed() &&
                         std::all_of(node.operands.begin(), node.operands.end(),
                                     [&](NodeId operand) { return nodes_[operand].known_at_bind; });
  }
  nodes_.push_back(std::move(node));
  return place->second;
}

NodeId Graph::constant(float value) { return add({Constant{value}, {}, {}}); }

NodeId Graph::extent(const Size& size) {
  return size.is_fixed() ? constant(static_cast<float>(size.hint())) : add({Extent{size}, {}, {}});
}

NodeId Graph::apply(std::string_view function, const std::vector<NodeId>& operands) {
  Shape shape;
  for (const NodeId operand : operands) {
    const Shape& other = nodes_[operand].shape;
    if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
    for (size_t i = 0; i < other.size(); ++i) {
      Size& size = shape[shape.size() - other.size() + i];
      if (size == 1) size = other[i];
    }
  }
  return add({Pointwise{&function_named(function)}, operands, shape});
}

NodeId Graph::reduce(NodeId input, const Reduce& reduce) {
  Shape shape = nodes_[input].shape;
  for (const int axis : reduce.axes) shape[axis] = 1;
  if (reduce.channel_block > 1) shape[1] = floor_div(shape[1], reduce.channel_block);
  return add({reduce, {input}, shape});
}

NodeId Graph::crop(NodeId input, const Shape& offsets, const Shape& shape) {
  if (nodes_[input].shape == shape) return input;
  Reindex reindex;
  for (int axis = 0; axis < std::ssize(shape); ++axis) reindex.axes.push_back({axis, offsets[axis]});
  return add({reindex, {input}, shape});
}

NodeId Graph::reshape(NodeId input, const Shape& shape) {
  if (nodes_[input].shape == shape || constant_value(input)) return input;
  Reindex reindex;
  int next = 0;
  for (const Size& size : nodes_[input].shape) {
    while (size != 1 && shape.at(next) == 1) ++next;
    reindex.axes.push_back({size == 1 ? -1 : next++});
  }
  return add({reindex, {input}, shape});
}

}  // namespace upfuse::ir
