#include "compiler/plan/builder.h"

#include <algorithm>
#include <set>

#include "compiler/fusion.h"
#include "ir/text.h"

namespace upfuse::compiler {

using namespace ir;

PlanBuilder::PlanBuilder(const Spec& spec, Plan& plan)
    : spec_(spec), plan_(plan), feeds_convolution_(plan.graph.size()), is_statistic_(plan.graph.size()) {
  const Graph& g = plan.graph;
  for (NodeId id = 0; id < g.size(); ++id) {
    const Node& node = g[id];
    // Inputs are the spec's first values.
    if (const auto* argument = node.as<Argument>(); argument != nullptr && !argument->is_weight) {
      publish(add({Buffer::Input, argument->value, id, node.shape, spec.dtype, spec.layout}));
    }
    const auto continues = [&](NodeId operand) {
      return is_statistic_[operand] && elements(g[operand].shape).hint() >= elements(node.shape).hint();
    };
    is_statistic_[id] =
        node.as<Reduce>() != nullptr || std::any_of(node.operands.begin(), node.operands.end(), continues);
  }
  for (NodeId id = g.size(); id-- > 0;) {
    const auto* conv = g[id].as<Convolution>();
    if (conv != nullptr) {
      const NodeId input = g[id].operands[Convolution::Input];
      if (g[input].shape[1].hint() / conv->groups >= 8) feeds_convolution_[input] = true;
    } else if (feeds_convolution_[id] && g[id].as<Reduce>() == nullptr) {
      for (const NodeId operand : g[id].operands) feeds_convolution_[operand] = g[operand].rank() == g[id].rank();
    }
  }
  for (int index = 0; index < std::ssize(g.outputs); ++index) {
    const NodeId id = g.outputs[index];
    destinations_[id] = add({Buffer::Output, index, id, g[id].shape, spec.dtype, spec.layout});
  }
}

BufferId PlanBuilder::add(Buffer buffer) {
  const auto id = static_cast<BufferId>(plan_.buffers.size());
  if (buffer.role == Buffer::Constant || buffer.role == Buffer::Temporary) buffer.index = id;
  plan_.buffers.push_back(std::move(buffer));
  return id;
}

BufferId PlanBuilder::destination_of(NodeId node) {
  if (destinations_.contains(node)) return destinations_.at(node);
  return destinations_[node] =
             add({Buffer::Temporary, 0, node, graph()[node].shape, is_statistic_[node] ? DType::Float32 : spec_.dtype,
                  feeds_convolution_[node] ? Layout::ChannelsLast : spec_.layout});
}

Destination PlanBuilder::part_of(NodeId concat, size_t index) {
  const std::vector<NodeId>& pieces = graph()[concat].operands;
  Destination part{pieces[index], destination_of(concat)};
  for (size_t i = 0; i < index; ++i) part.first_channel += graph()[pieces[i]].shape[1].hint();
  return part;
}

const Buffer* PlanBuilder::kept(NodeId node) const {
  return kept_in_.contains(node) ? &buffer(kept_in_.at(node)) : nullptr;
}

std::optional<BufferId> PlanBuilder::find(NodeId node) {
  if (kept(node) == nullptr && graph()[node].known_at_bind) {
    publish(add({Buffer::Constant, 0, node, graph()[node].shape, DType::Float32, Layout::Contiguous}));
  }
  return kept(node) != nullptr ? std::optional(kept_in_.at(node)) : std::nullopt;
}

PlanBuilder::Sources PlanBuilder::sources_of(const std::vector<NodeId>& nodes, const std::vector<NodeId>& given) const {
  Sources sources;
  std::set<NodeId> seen(given.begin(), given.end());
  std::vector<NodeId> open = nodes;
  while (!open.empty()) {
    const NodeId id = open.back();
    open.pop_back();
    if (!seen.insert(id).second || graph()[id].known_at_bind) continue;
    if (kept(id) != nullptr) {
      sources.buffers.push_back(kept_in_.at(id));
    } else {
      sources.cost += own_cost(graph()[id]);
      open.insert(open.end(), graph()[id].operands.begin(), graph()[id].operands.end());
    }
  }
  std::stable_sort(sources.buffers.begin(), sources.buffers.end(),
                   [&](BufferId a, BufferId b) { return buffer(a).bytes().hint() > buffer(b).bytes().hint(); });
  return sources;
}

std::string PlanBuilder::index_type(const Size& count) {
  constexpr int64_t kNarrow = int64_t{1} << 31;
  if (count.hint() >= (count.is_fixed() ? kNarrow : kNarrow / 4)) return "u64";
  if (!count.is_fixed()) {
    plan_.constraints.push_back({kNarrow - count,
                                 "the kernels count in 32 bits, which these sizes exceed; "
                                 "give dims larger sizes to tune for"});
  }
  return "u32";
}

}  // namespace upfuse::compiler
