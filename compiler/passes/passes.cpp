#include "compiler/passes/passes.h"

#include <algorithm>
#include <array>
#include <functional>

#include "compiler/passes/rules.h"

namespace upfuse::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;

struct Pass {
  enum Kind {
    Always,
    Algebraic,
    /// Algebraic, and leaves a convolution that only the generated kernels can run.
    Reshaping,
  };
  const char* name;
  Replacement (*rule)(const Match&);
  Kind kind;
};

constexpr std::array kPasses{
    Pass{"fold constants", fold_constants, Pass::Always},
    Pass{"simplify", simplify, Pass::Always},
    Pass{"fold biases", fold_bias, Pass::Always},
    Pass{"fold per-channel scales into the weights", fold_scale, Pass::Algebraic},
    Pass{"average before an affine op", average_before_affine, Pass::Algebraic},
    Pass{"fold an average pool into the weights", fold_average_pool, Pass::Reshaping},
};

/// Rules enable each other, but a long chain must not cost a round per op.
constexpr int kMaxRounds = 12;

/// How often each node is read by live nodes and as an output.
std::vector<int> count_reads(const Graph& graph) {
  std::vector<int> reads(graph.size());
  for (const NodeId output : graph.outputs) ++reads[output];
  for (NodeId id = graph.size(); id-- > 0;) {
    for (const NodeId operand : graph[id].operands) reads[operand] += reads[id] > 0 ? 1 : 0;
  }
  return reads;
}

/// Rebuilds the live nodes, offering each to `rule`. Returns whether it replaced any.
bool rewrite(Graph& graph, DType dtype, const std::function<Replacement(const Match&)>& rule) {
  const std::vector<int> reads = count_reads(graph);
  Graph result;
  std::vector<NodeId> renamed(graph.size());
  bool changed = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (reads[id] == 0) continue;
    Node node = graph[id];
    Match match{result, node, {}, dtype};
    for (NodeId& operand : node.operands) {
      match.owns.push_back(reads[operand] == 1);
      operand = renamed[operand];
    }
    const Replacement replacement = rule(match);
    changed |= replacement.has_value();
    renamed[id] = replacement ? *replacement : result.add(node);
  }
  for (const NodeId output : graph.outputs) result.outputs.push_back(renamed[output]);
  graph = std::move(result);
  return changed;
}

void separate_outputs(Graph& graph) {
  for (auto output = graph.outputs.begin(); output != graph.outputs.end(); ++output) {
    if (graph[*output].operands.empty()) *output = graph.apply("copy", {*output});
    while (std::find(graph.outputs.begin(), output, *output) != output) *output = graph.apply("copy", {*output});
  }
}

}  // namespace

OptimisedGraph optimise(const ir::Spec& spec, const PassOptions& options) {
  OptimisedGraph result{decompose(spec), {}};
  Graph& graph = result.graph;
  bool changed = true;
  for (int round = 0; changed && round < kMaxRounds; ++round) {
    changed = false;
    for (const Pass& pass : kPasses) {
      if ((pass.kind != Pass::Always && !options.rewrites) || (pass.kind == Pass::Reshaping && options.for_cudnn))
        continue;
      if (!rewrite(graph, spec.dtype, pass.rule)) continue;
      ir::verify(graph);
      changed = true;
      const bool listed = std::count(result.rewrites.begin(), result.rewrites.end(), pass.name) > 0;
      if (pass.kind != Pass::Always && !listed) result.rewrites.emplace_back(pass.name);
    }
  }
  rewrite(graph, spec.dtype, [](const Match&) { return Replacement(); });
  separate_outputs(graph);
  ir::verify(graph);
  return result;
}

}  // namespace upfuse::compiler
