#include "compiler/plan/drawing.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

#include "ir/text.h"

namespace upfuse::compiler {
namespace {

/// Finds what a step computes by walking from the buffers that it writes back to those that it reads.
class StepDrawing {
 public:
  /// `in_memory` are the nodes that earlier steps have written.
  StepDrawing(const Plan& plan, size_t index, const std::set<ir::NodeId>& in_memory)
      : plan_(plan), step_(plan.steps[index]), index_(index), in_memory_(in_memory) {
    for (const BufferId id : step_.buffers) {
      if (!llvm::is_contained(step_.writes, id)) reads_.insert(id);
    }
  }

  std::string text() {
    for (const BufferId id : step_.writes) open_.push_back(plan_.buffers[id].node);
    for (const BufferId id : step_.writes) edge(name_of(plan_.buffers[id].node), plan_.buffers[id].name());
    while (!open_.empty()) {
      const ir::NodeId id = open_.back();
      open_.pop_back();
      if (drawn_.insert(id).second) draw_node(id);
    }
    // Such as the partial results of a reduction.
    for (const BufferId id : reads_) {
      if (!used_.contains(id)) edge(plan_.buffers[id].name(), name_of(plan_.buffers[step_.writes.front()].node));
    }
    const auto* kernel = std::get_if<Kernel>(&step_.work);
    return str("  subgraph cluster_", index_, " {\n    label=\"step ", index_, ": ",
               kernel != nullptr ? kernel->entry : "cuDNN", "\";\n", nodes_, "  }\n", edges_);
  }

 private:
  [[nodiscard]] std::string name_of(ir::NodeId id) const { return str("step", index_, "_v", id); }
  void edge(const std::string& from, const std::string& to) { edges_ += str("  ", from, " -> ", to, ";\n"); }

  /// Draws the edges into `user` from the buffers of `id`, and says whether one of them holds its value.
  bool read(ir::NodeId id, ir::NodeId user) {
    bool found = false;
    for (const BufferId buffer : reads_) {
      if (plan_.buffers[buffer].node != id || (plan_.buffers[buffer].packing && id != user)) continue;
      edge(plan_.buffers[buffer].name(), name_of(user));
      used_.insert(buffer);
      found |= !plan_.buffers[buffer].packing;
    }
    return found;
  }

  void draw_node(ir::NodeId id) {
    const ir::Node& node = plan_.graph[id];
    const bool is_loaded = read(id, id);
    nodes_ += str("    ", name_of(id), " [label=\"v", id, " = ", is_loaded ? "load" : title(node), "\"];\n");
    if (is_loaded) return;
    for (const ir::NodeId operand : std::set(node.operands.begin(), node.operands.end())) {
      // Constants and weights that have no buffer here are folded into the code, or into another buffer.
      if (read(operand, id) || plan_.graph[operand].known_at_bind) continue;
      // Several steps may each write some pieces of a concatenation.
      if (node.as<ir::Concat>() != nullptr && !llvm::is_contained(step_.nodes, operand)) continue;
      const auto is_written = [&](BufferId buffer) { return plan_.buffers[buffer].node == operand; };
      if (in_memory_.contains(operand) && llvm::none_of(step_.writes, is_written)) continue;
      edge(name_of(operand), name_of(id));
      open_.push_back(operand);
    }
  }

  const Plan& plan_;
  const Step& step_;
  size_t index_;
  const std::set<ir::NodeId>& in_memory_;
  std::set<BufferId> reads_, used_;
  std::set<ir::NodeId> drawn_;
  std::vector<ir::NodeId> open_;
  std::string nodes_, edges_;
};

}  // namespace

std::string draw(const Plan& plan) {
  std::string text = "digraph plan {\n  node [shape=box, style=rounded];\n";
  std::set<ir::NodeId> in_memory;
  for (const Buffer& buffer : plan.buffers) {
    std::vector<std::string> sizes;
    for (const Size& size : buffer.shape) sizes.push_back(size.text());
    text += str("  ", buffer.name(), " [shape=cylinder, style=", buffer.role == Buffer::Constant ? "dashed" : "filled",
                ", label=\"", buffer.name(), "\\n", bracketed(sizes), "\"];\n");
    if (buffer.role == Buffer::Input) in_memory.insert(buffer.node);
  }
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    text += StepDrawing(plan, i, in_memory).text();
    for (const BufferId id : plan.steps[i].writes) in_memory.insert(plan.buffers[id].node);
  }
  return text + "}\n";
}

}  // namespace upfuse::compiler
