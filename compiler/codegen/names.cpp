#include "compiler/codegen/names.h"

#include <llvm/ADT/STLExtras.h>

#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

/// An operand is named for what its first reader does with it.
std::string operand_name(const Graph& graph, NodeId id, const std::vector<NodeId>& users) {
  if (users.empty()) return "input";
  const Node& user = graph[users[0]];
  const bool is_first = user.operands[0] == id;
  if (user.as<Convolution>() != nullptr)
    return is_first ? "input" : user.operands[Convolution::Weight] == id ? "weights" : "bias";
  if (user.as<Pointwise>() == nullptr || (id == 0 && graph[id].shape == user.shape)) return "input";
  if (user.is("add")) return graph[id].shape == user.shape ? "residual" : "addend";
  if (user.is("mul")) return "factor";
  if (is_first) return "input";
  return user.is("sub") ? "subtrahend" : user.is("div") ? "divisor" : user.is("leaky_relu") ? "slope" : "other";
}

std::string computed_name(const Node& node) {
  if (node.as<Convolution>() != nullptr) return "sums";
  const std::string words = title(node);
  const std::string own = words.substr(0, words.find(' '));
  if (!node.origin || node.origin->name == own || node.as<Reindex>() != nullptr)
    return "after_" + (node.origin ? node.origin->name : own);
  return str(node.origin->name, "_", own);
}

}  // namespace

std::vector<std::string> value_names(const KernelProblem& problem) {
  const Graph& graph = problem.graph;
  const std::vector<std::vector<NodeId>> users = graph.users();
  std::map<std::string, int> counts;
  std::vector<std::string> names;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::string name =
        graph[id].as<Argument>() != nullptr ? operand_name(graph, id, users[id]) : computed_name(graph[id]);
    const int count = ++counts[name];
    names.push_back(count == 1 ? name : str(name, "_", count));
  }
  return names;
}

OpList list_ops(const Graph& graph, const std::set<NodeId>& nodes) {
  constexpr size_t kMostNamed = 6, kMostListed = 24;
  std::vector<const Origin*> origins;
  for (const NodeId id : nodes) {
    const Origin* origin = graph[id].origin.get();
    if (origin != nullptr && !llvm::is_contained(origins, origin)) origins.push_back(origin);
  }
  if (origins.empty()) return {"copy", "copy"};
  std::vector<std::string> names;
  std::vector<std::string> texts;
  for (const Origin* origin : origins) {
    if (names.size() < kMostNamed) names.push_back(origin->name);
    if (texts.size() < kMostListed) texts.push_back(origin->text);
  }
  if (origins.size() > kMostNamed) names.emplace_back("etc");
  if (origins.size() > kMostListed) texts.push_back(str("and ", origins.size() - kMostListed, " more"));
  return {join(names, "_"), join(texts, "; ")};
}

}  // namespace upfuse::compiler
