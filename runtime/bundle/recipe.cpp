#include "runtime/bundle/recipe.h"

#include <llvm/ADT/STLExtras.h>

#include "ir/text.h"

namespace upfuse::runtime {
namespace {

using compiler::Buffer;
using compiler::BufferId;
using ir::NodeId;

void require(bool condition, const char* what, size_t index) {
  if (!condition) fail("its ", what, " ", index, " does not fit the rest");
}

bool is_index(int64_t index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

bool buffer_fits(const ir::Spec& spec, const compiler::Plan& plan, const Buffer& buffer) {
  const auto is_stored_as = [&](ir::ValueId id) {
    const Shape& shape = spec.values[id].shape;
    return buffer.dtype == spec.dtype && hints(buffer.shape) == hints(shape);
  };
  switch (buffer.role) {
    case Buffer::Input:
      return is_index(buffer.index, spec.with_role(ir::Value::Input).size()) && is_stored_as(buffer.index);
    case Buffer::Output:
      return is_index(buffer.index, spec.outputs.size()) && is_stored_as(spec.outputs[buffer.index].value);
    case Buffer::Constant:
      return buffer.packing.has_value() == (plan.graph[buffer.node].as<ir::Convolution>() != nullptr);
    case Buffer::Temporary: break;
  }
  const std::optional<BufferId> host = buffer.borrowed_output;
  return !host || (is_index(*host, plan.buffers.size()) && plan.buffers[*host].role == Buffer::Output);
}

}  // namespace

std::vector<ir::Node> extract_recipe(compiler::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<bool> needed(graph.size());
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.role == Buffer::Constant) needed[buffer.node] = true;
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    for (const NodeId operand : graph[id].operands) {
      if (needed[id] && graph[operand].known_at_bind) needed[operand] = true;
    }
  }
  // The first node stands for a convolution's input, which packing does not read.
  std::vector<ir::Node> recipe{{ir::Constant{0}, {}, {}}};
  std::vector<NodeId> places(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    ir::Node& node = recipe.emplace_back(graph[id]);
    for (NodeId& operand : node.operands) operand = graph[operand].known_at_bind ? places[operand] : 0;
    places[id] = static_cast<NodeId>(recipe.size()) - 1;
  }
  for (Buffer& buffer : plan.buffers) {
    if (buffer.role == Buffer::Constant) buffer.node = places[buffer.node];
  }
  return recipe;
}

void adopt_recipe(compiler::Plan& plan, std::vector<ir::Node> recipe) {
  // The graph joins equal nodes.
  std::vector<NodeId> ids;
  for (ir::Node& node : recipe) {
    for (NodeId& operand : node.operands) {
      require(is_index(operand, ids.size()), "node", ids.size());
      operand = ids[operand];
    }
    ids.push_back(plan.graph.add(std::move(node)));
  }
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    Buffer& buffer = plan.buffers[i];
    if (buffer.role != Buffer::Constant) continue;
    require(is_index(buffer.node, ids.size()), "buffer", i);
    buffer.node = ids[buffer.node];
  }
}

void check_fits(const ir::Spec& spec, const compiler::Plan& plan, const std::vector<Cubin>& cubins) {
  for (size_t i = 0; i < plan.buffers.size(); ++i) require(buffer_fits(spec, plan, plan.buffers[i]), "buffer", i);
  require(!plan.steps.empty() && cubins.size() == plan.steps.size(), "step", cubins.size());
  const auto is_buffer = [&](BufferId id) { return is_index(id, plan.buffers.size()); };
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const compiler::Step& step = plan.steps[i];
    const bool complete =
        std::holds_alternative<compiler::Kernel>(step.work) ? cubins[i] != nullptr : step.buffers.size() == 3;
    require(complete && llvm::all_of(step.buffers, is_buffer) && llvm::all_of(step.writes, is_buffer), "step", i);
  }
}

}  // namespace upfuse::runtime
