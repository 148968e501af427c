#include "compiler/kernels/tma/split.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

#include "compiler/problem/cutter.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

/// Its channels are padded to whole vectors of 16 bytes.
Stored add_temporary(KernelCode& code, const Shape& shape, DType dtype) {
  Shape whole = shape;
  whole[1] = round_up(shape[1].hint(), 16 / static_cast<int64_t>(size_of(dtype)));
  const View view = View{whole, dtype, Layout::ChannelsLast}.part(1, 0, shape[1]);
  return {code.add(Buffer::around(view, Buffer::Temporary)), view};
}

/// Deals the members and the statistics into those that the kernel computes, and those that pool or reduce or follow
/// such.
std::pair<Group, Group> divide(const KernelProblem& problem) {
  Group early{Group::Tile, problem.group.anchor};
  Group late{Group::Tile};
  for (const auto& [id, level] : problem.group.members) {
    const bool follows = llvm::any_of(problem.graph[id].operands, [&](NodeId operand) { return late.serves(operand); });
    (follows || level != Level{} ? late : early).members[id] = level;
  }
  for (const Group& statistic : problem.group.statistics) {
    // A later one may read an earlier one.
    const bool follows = !late.statistics.empty() || late.serves(problem.graph[statistic.anchor].operands[0]);
    (follows ? late : early).statistics.push_back(statistic);
  }
  return {early, late};
}

std::set<NodeId> members_read_by(const Graph& graph, const Group& early, const Group& late) {
  std::set<NodeId> read;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!late.serves(id)) continue;
    for (const NodeId operand : graph[id].operands) {
      if (early.serves(operand)) read.insert(operand);
    }
  }
  return read;
}

/// Has the convolution's input copied to a temporary, which goes to `stored`, unless it is fit as it is.
Split start_with_input(const KernelProblem& problem, std::map<NodeId, Stored>& stored) {
  Split parts{KernelCode::for_problem(problem), {}, {}, {}};
  const Node& conv = problem.anchor();
  const NodeId x = conv.operands[Convolution::Input];
  if (const std::optional<Stored> input = problem.operand(x); input && is_copyable(input->view, conv.dtype))
    return parts;
  const Stored copy = add_temporary(parts.frame, problem.graph[x].shape, conv.dtype);
  parts.before = Cutter(problem.graph, [&](NodeId id) {
                   return problem.operand(id);
                 }).cut({Group::Map, x, {{x, {}}}}, {{x, copy}});
  stored.emplace(x, copy);
  return parts;
}

}  // namespace

bool is_copyable(const View& view, DType dtype) {
  const int64_t vector = 16 / static_cast<int64_t>(size_of(dtype));
  return view.dtype == dtype && view.layout == Layout::ChannelsLast && view.whole[1].is_multiple_of(vector) &&
         view.offset().is_multiple_of(vector);
}

std::optional<Split> split(const KernelProblem& problem) {
  const Graph& graph = problem.graph;
  const Node& conv = problem.anchor();
  auto [early, late] = divide(problem);
  const std::set<NodeId> handed_on = members_read_by(graph, early, late);
  if (handed_on.size() > 1) return {};

  std::map<NodeId, Stored> stored;
  Split parts = start_with_input(problem, stored);
  const auto lookup = [&](NodeId id) { return stored.contains(id) ? stored.at(id) : problem.operand(id); };
  Cutter::Results own;
  Cutter::Results later;
  for (const auto& result : problem.all_results()) (early.serves(result.first) ? own : later).push_back(result);
  for (const NodeId id : handed_on) {
    late.anchor = id;
    late.members[id] = {};
    if (!llvm::is_contained(graph.outputs, id))
      own.emplace_back(id, add_temporary(parts.frame, graph[id].shape, conv.dtype));
  }
  const BufferId filters = problem.operand(conv.operands[Convolution::Weight])->buffer;
  parts.core = Cutter(graph, lookup, [&](NodeId) { return filters; }).cut(early, own);
  stored.insert(own.begin(), own.end());
  if (!later.empty()) parts.after = Cutter(graph, lookup).cut(late, later);
  return parts;
}

Split split_channel_sum(const KernelProblem& problem, int64_t shares) {
  std::map<NodeId, Stored> stored;
  Split parts = start_with_input(problem, stored);
  parts.shares = shares;
  const auto lookup = [&](NodeId id) {
    return stored.contains(id) ? stored.at(id) : id < problem.graph.size() ? problem.operand(id) : std::nullopt;
  };
  const Node& conv = problem.anchor();
  Graph graph = problem.graph;
  Node grouped = conv;
  std::get<Convolution>(grouped.detail).groups = shares;
  grouped.shape[1] = conv.shape[1] * shares;
  grouped.operands[Convolution::Bias] = graph.constant(0);
  const NodeId id = graph.add(grouped);
  const Stored sums = add_temporary(parts.frame, grouped.shape, DType::Float32);
  const BufferId filters = problem.operand(conv.operands[Convolution::Weight])->buffer;
  parts.core = Cutter(graph, lookup, [&](NodeId) { return filters; }).cut({Group::Tile, id, {{id, {}}}}, {{id, sums}});

  std::vector<Stored> terms;
  for (int64_t i = 0; i < shares; ++i)
    terms.push_back({sums.buffer, sums.view.part(1, conv.shape[1] * i, conv.shape[1])});
  Cutter tail(graph, lookup);
  tail.replace_by_sum(problem.group.anchor, terms, conv.operands[Convolution::Bias]);
  parts.after = std::move(tail).cut(problem.group, problem.all_results());
  return parts;
}

KernelCode join_steps(const Split& parts, const KernelCode& core, const Solve& solve) {
  KernelCode code = parts.frame;
  if (parts.before) delegate(code, *parts.before, solve);
  code.append(core, parts.core);
  for (const auto& [operand, packing] : core.packings) {
    std::vector<Packing::Axis>& axes = (code.packings[parts.core.buffers[operand]] = packing).axes;
    // The shares have the same output channels, and other inputs.
    const Size inputs = parts.core.problem.graph[parts.core.problem.anchor().operands[Convolution::Input]].shape[1];
    axes[0].size /= parts.shares;
    axes.insert(axes.begin(), {parts.shares, {.input = static_cast<int32_t>(inputs.hint() / parts.shares)}});
  }
  if (parts.after) delegate(code, *parts.after, solve);
  return code;
}

}  // namespace upfuse::compiler
