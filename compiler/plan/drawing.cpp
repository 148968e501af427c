#include <set>

#include "compiler/plan/printing.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

std::string draw_part(const Plan& plan, int index, const std::vector<std::string>& steps) {
  const Task& task = plan.partition->parts[index].task;
  const ir::Graph& graph = task.problem.graph;
  const auto buffer_name = [&](size_t slot) { return plan.buffers[task.buffers[slot]].name(task.buffers[slot]); };
  const auto name_of = [&](ir::NodeId id) {
    const auto* operand = graph[id].as<ir::Argument>();
    return operand != nullptr ? buffer_name(operand->value) : str("part", index, "_v", task.nodes[id]);
  };
  std::string nodes;
  std::string edges;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].as<ir::Argument>() != nullptr || graph.constant_value(id)) continue;
    nodes += str("    ", name_of(id), " [label=\"v", task.nodes[id], " = ", title(graph[id]), "\"];\n");
    for (const ir::NodeId operand : std::set(graph[id].operands.begin(), graph[id].operands.end())) {
      if (!graph.constant_value(operand)) edges += str("  ", name_of(operand), " -> ", name_of(id), ";\n");
    }
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    std::string source = name_of(graph.outputs[i]);
    if (graph[graph.outputs[i]].as<ir::Argument>() != nullptr) {
      const std::string copy = str("part", index, "_copy");
      nodes += str("    ", copy, " [label=\"copy\"];\n");
      edges += str("  ", std::exchange(source, copy), " -> ", copy, ";\n");
    }
    edges += str("  ", source, " -> ", buffer_name(task.problem.buffer_of_result(i)), ";\n");
  }
  return str("  subgraph cluster_", index, " {\n    label=\"", join(steps, "\\n"), "\";\n", nodes, "  }\n", edges);
}

}  // namespace

std::string draw(const Plan& plan) {
  std::string text = "digraph plan {\n  node [shape=box, style=rounded];\n";
  std::set<BufferId> used;
  for (const Partition::Part& part : plan.partition->parts)
    used.insert(part.task.buffers.begin(), part.task.buffers.end());
  for (const BufferId id : used) {
    const Buffer& buffer = plan.buffers[id];
    text +=
        str("  ", buffer.name(id), " [shape=cylinder, style=", buffer.role == Buffer::Constant ? "dashed" : "filled",
            ", label=\"", buffer.name(id), "\\n", bracketed(buffer.shape), "\"];\n");
  }
  std::vector<std::vector<std::string>> steps(plan.partition->parts.size());
  for (size_t i = 0; i < plan.steps.size(); ++i)
    steps[plan.steps[i].part].push_back(str("step ", i, ": ", plan.name_of(plan.steps[i])));
  for (int part = 0; part < std::ssize(steps); ++part) text += draw_part(plan, part, steps[part]);
  return text + "}\n";
}

}  // namespace upfuse::compiler
