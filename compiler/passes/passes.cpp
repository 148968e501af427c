#include "compiler/passes/passes.h"

#include <algorithm>
#include <array>

#include "compiler/passes/rules.h"

namespace upfuse::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;

using Rule = Replacement (*)(const Match&);

struct Pass {
  const char* name;
  Rule rule;
  /// It changes rounding.
  bool algebraic = false;
  /// It may leave a convolution that only the generated kernels can run.
  bool reshapes = false;
};

constexpr std::array kPasses{
    Pass{"fold constants", fold_constants},
    Pass{"simplify", simplify},
    Pass{"fold biases", fold_bias},
    Pass{"crop earlier", crop_earlier, false, true},
    Pass{"fold per-channel scales into the weights", fold_scale, true},
    Pass{"average before an affine op", average_before_affine, true},
    Pass{"fold an average pool into the weights", fold_average_pool, true, true},
    Pass{"sum before a convolution", sum_before_convolution, true, true},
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

std::vector<bool> owned_operands(const Node& node, const std::vector<int>& reads) {
  std::vector<bool> owns;
  for (const NodeId operand : node.operands) owns.push_back(reads[operand] == 1);
  return owns;
}

/// Much cheaper than a rebuild. It may leave dead nodes behind.
bool applies(Graph& graph, DType dtype, Rule rule) {
  const std::vector<int> reads = count_reads(graph);
  for (NodeId id = 0; id < std::ssize(reads); ++id) {
    if (reads[id] == 0) continue;
    const Node node = graph[id];
    if (rule({graph, node, owned_operands(node, reads), dtype})) return true;
  }
  return false;
}

/// Rebuilds the live nodes, offering each to `rule`.
void rewrite(Graph& graph, DType dtype, Rule rule) {
  const std::vector<int> reads = count_reads(graph);
  Graph result;
  std::vector<NodeId> renamed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (reads[id] == 0) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = renamed[operand];
    const Replacement replacement = rule({result, node, owned_operands(graph[id], reads), dtype});
    renamed[id] = replacement ? *replacement : result.add(node);
  }
  for (const NodeId output : graph.outputs) result.outputs.push_back(renamed[output]);
  graph = std::move(result);
}

void separate_outputs(Graph& graph) {
  for (auto output = graph.outputs.begin(); output != graph.outputs.end(); ++output) {
    if (graph[*output].operands.empty()) *output = graph.apply("copy", {*output});
    while (std::find(graph.outputs.begin(), output, *output) != output) *output = graph.apply("copy", {*output});
  }
}

}  // namespace

void drop_dead_nodes(Graph& graph) {
  rewrite(graph, {}, [](const Match&) { return Replacement(); });
}

OptimisedGraph optimise(const ir::Spec& spec, const PassOptions& options) {
  OptimisedGraph result{decompose(spec), {}};
  Graph& graph = result.graph;
  bool changed = true;
  for (int round = 0; changed && round < kMaxRounds; ++round) {
    changed = false;
    for (const Pass& pass : kPasses) {
      if ((pass.algebraic && !options.rewrites) || (pass.reshapes && options.for_cudnn)) continue;
      if (!applies(graph, spec.dtype, pass.rule)) continue;
      rewrite(graph, spec.dtype, pass.rule);
      ir::verify(graph);
      changed = true;
      const bool listed = std::count(result.rewrites.begin(), result.rewrites.end(), pass.name) > 0;
      if (pass.algebraic && !listed) result.rewrites.emplace_back(pass.name);
    }
  }
  drop_dead_nodes(graph);
  separate_outputs(graph);
  ir::verify(graph);
  return result;
}

}  // namespace upfuse::compiler
