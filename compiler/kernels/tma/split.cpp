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

  Split parts{KernelCode::for_problem(problem), {}, {}, {}};
  std::map<NodeId, Stored> stored;
  const auto lookup = [&](NodeId id) { return stored.contains(id) ? stored.at(id) : problem.operand(id); };
  const NodeId x = conv.operands[Convolution::Input];
  std::optional<Stored> input = problem.operand(x);
  if (!input || !is_copyable(input->view, conv.dtype)) {
    input = add_temporary(parts.frame, graph[x].shape, conv.dtype);
    parts.before = Cutter(graph, lookup).cut({Group::Map, x, {{x, {}}}}, {{x, *input}});
    stored.emplace(x, *input);
  }

  Cutter::Results own;
  Cutter::Results later;
  for (size_t i = 0; i < problem.results.size(); ++i) {
    const NodeId id = graph.outputs[i];
    (early.serves(id) ? own : later).push_back({id, {problem.buffer_of_result(i), problem.results[i]}});
  }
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

KernelCode join_steps(const Split& parts, const KernelCode& core, const Solve& solve) {
  KernelCode code = parts.frame;
  if (parts.before) delegate(code, *parts.before, solve);
  code.append(core, parts.core);
  for (const auto& [operand, packing] : core.packings) code.packings[parts.core.buffers[operand]] = packing;
  if (parts.after) delegate(code, *parts.after, solve);
  return code;
}

}  // namespace upfuse::compiler
