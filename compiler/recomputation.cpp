#include "compiler/recomputation.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/passes/passes.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

class Recomputer {
 public:
  Recomputer(const Graph& graph, const std::vector<Group>& groups) : graph_(graph) {
    for (const Group& group : groups) {
      for (const auto& member : group.members) group_of_[member.first] = &group;
    }
  }

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) first_copy(id);
    for (const NodeId output : graph_.outputs) result_.outputs.push_back(first_copy(output));
    drop_dead_nodes(result_);
    return std::move(result_);
  }

 private:
  NodeId first_copy(NodeId id) {
    if (first_.contains(id)) return first_.at(id);
    Node node = graph_[id];
    for (NodeId& operand : node.operands) {
      const bool is_late = group_of_.contains(operand) && !group_of_.at(operand)->serves(id);
      operand = is_late ? second_copy(operand) : first_copy(operand);
    }
    return first_[id] = result_.add(node);
  }

  NodeId second_copy(NodeId id) {
    if (second_.contains(id)) return second_.at(id);
    const Group& group = *group_of_.at(id);
    Node node = graph_[id];
    if (auto* conv = std::get_if<Convolution>(&node.detail)) {
      // An epilogue can read only what comes before its convolution.
      for (const NodeId statistic : group.gathered) first_copy(statistic);
      conv->repeats = true;
    }
    for (NodeId& operand : node.operands)
      operand = group.members.contains(operand) ? second_copy(operand) : first_copy(operand);
    return second_[id] = result_.add(node);
  }

  const Graph& graph_;
  std::map<NodeId, const Group*> group_of_;
  std::map<NodeId, NodeId> first_, second_;
  Graph result_;
};

/// Whether `id` is one of the group's statistics, or is computed from one by a few small ops.
bool stems_from_statistic(const Graph& graph, const Group& group, NodeId id, int depth = 4) {
  if (llvm::is_contained(group.gathered, id)) return true;
  return depth > 0 && id > group.anchor && llvm::any_of(graph[id].operands, [&](NodeId operand) {
           return stems_from_statistic(graph, group, operand, depth - 1);
         });
}

}  // namespace

bool can_recompute(const Graph& graph, const std::vector<std::vector<NodeId>>& users, const Group& group) {
  if (group.gathered.empty() || group.stored.empty()) return false;
  return llvm::all_of(group.stored, [&](NodeId id) {
    return !llvm::is_contained(graph.outputs, id) && llvm::all_of(users[id], [&](NodeId user) {
      return group.serves(user) || (graph[user].as<Pointwise>() != nullptr && graph[user].shape == graph[id].shape &&
                                    stems_from_statistic(graph, group, user));
    });
  });
}

Graph with_recomputation(const Graph& graph, const std::vector<Group>& groups) {
  return Recomputer(graph, groups).run();
}

}  // namespace upfuse::compiler
