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
    // Before the padding joins another map.
    Pass{"fold zero padding", fold_zero_padding, false, true},
    Pass{"join index maps", join_index_maps},
    Pass{"join picks", join_picks},
    Pass{"join pieces that continue each other", join_continuation},
    Pass{"add what is stacked for a sum", add_stacked},
    Pass{"add a few terms where they are read", add_few_terms},
    Pass{"simplify", simplify},
    Pass{"take a batch as frames", take_batch_as_frames},
    Pass{"fold biases", fold_bias},
    Pass{"fold a pixel shuffle into the weights", fold_pixel_shuffle, false, true},
    Pass{"move data later", move_data_later},
    Pass{"enlarge later", enlarge_later},
    Pass{"concatenate later", concatenate_later},
    Pass{"take phases as channels", take_phases_as_channels, false, true},
    Pass{"crop earlier", crop_earlier, false, true},
    Pass{"take the hardware's sine in a snake", join_snake, true},
    Pass{"fold upsampling into the weights", fold_upsampling, true, true},
    Pass{"drop taps that meet only padding", drop_idle_taps, true, true},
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
bool applies(Graph& graph, Rule rule) {
  const std::vector<int> reads = count_reads(graph);
  std::map<NodeId, int> earlier_reads;
  for (NodeId id = 0; id < std::ssize(reads); ++id) {
    if (reads[id] == 0) continue;
    const Node node = graph[id];
    if (rule({graph, node, owned_operands(node, reads), earlier_reads})) return true;
    earlier_reads[id] = reads[id];
  }
  return false;
}

/// Rebuilds the live nodes, offering each to `rule`.
void rewrite(Graph& graph, Rule rule) {
  const std::vector<int> reads = count_reads(graph);
  Graph result;
  std::vector<NodeId> renamed(graph.size());
  std::map<NodeId, int> earlier_reads;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (reads[id] == 0) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = renamed[operand];
    result.origin = node.origin;
    const Replacement replacement = rule({result, node, owned_operands(graph[id], reads), earlier_reads});
    renamed[id] = replacement ? *replacement : result.add(node);
    earlier_reads[renamed[id]] += reads[id];
  }
  result.origin = nullptr;
  for (const NodeId output : graph.outputs) result.outputs.push_back(renamed[output]);
  graph = std::move(result);
}

void separate_outputs(Graph& graph, const ir::Spec& spec) {
  // The last copy of each node in each dtype, since equal copies of one node would be one node.
  std::map<std::pair<NodeId, DType>, NodeId> taken;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    NodeId& output = graph.outputs[i];
    const DType dtype = spec.outputs[i].dtype.value_or(spec.dtype);
    const auto [last, is_new] = taken.try_emplace({output, dtype}, output);
    const Node& node = graph[output];
    if (!is_new || node.operands.empty() || node.known_at_bind || node.dtype != dtype)
      last->second = graph.copy(last->second, dtype);
    output = last->second;
  }
}

}  // namespace

void drop_dead_nodes(Graph& graph) {
  rewrite(graph, [](const Match&) { return Replacement(); });
}

OptimisedGraph optimise(const ir::Spec& spec, const PassOptions& options) {
  OptimisedGraph result{decompose(spec, options.rewrites), {}};
  Graph& graph = result.graph;
  bool changed = true;
  for (int round = 0; changed && round < kMaxRounds; ++round) {
    changed = false;
    for (const Pass& pass : kPasses) {
      if ((pass.algebraic && !options.rewrites) || (pass.reshapes && options.for_cudnn)) continue;
      if (!applies(graph, pass.rule)) continue;
      rewrite(graph, pass.rule);
      ir::verify(graph);
      changed = true;
      const bool listed = std::count(result.rewrites.begin(), result.rewrites.end(), pass.name) > 0;
      if (pass.algebraic && !listed) result.rewrites.emplace_back(pass.name);
    }
  }
  drop_dead_nodes(graph);
  separate_outputs(graph, spec);
  ir::verify(graph);
  return result;
}

}  // namespace upfuse::compiler
