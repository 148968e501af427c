// Hands a chain on in parts. The partition has found it best whole, but only by estimate and at one size.

#include <llvm/ADT/STLExtras.h>

#include <bit>
#include <numeric>

#include "compiler/kernels/chain/chain.h"
#include "compiler/kernels/chain/links.h"
#include "compiler/problem/cutter.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

struct Parts {
  /// The buffers of the problem, and temporaries.
  KernelCode frame;
  std::vector<Task> tasks = {};
};

/// Each part ends before the link that its entry of `ends` names.
std::vector<Group> groups_of(const Chain& chain, const std::vector<size_t>& ends) {
  std::vector<Group> groups;
  size_t first = 0;
  for (const size_t end : ends) {
    Group& group = groups.emplace_back(Group{end > first + 1 ? Group::Chain : Group::Tile, chain.links[first].conv});
    for (; first < end; ++first) {
      group.members[chain.links[first].conv] = {};
      for (const NodeId id : chain.links[first].members) group.members[id] = {};
    }
  }
  return groups;
}

/// For each node, the last group that reads it, be it through nodes of no group.
std::vector<size_t> last_readers(const Graph& graph, const std::vector<Group>& groups) {
  std::vector<size_t> readers(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const auto own = llvm::find_if(groups, [&](const Group& group) { return group.serves(id); });
    const size_t reader = own != groups.end() ? own - groups.begin() : readers[id];
    for (const NodeId operand : graph[id].operands) readers[operand] = std::max(readers[operand], reader);
  }
  return readers;
}

Parts cut_into(const KernelProblem& problem, const std::vector<Group>& groups) {
  const Graph& graph = problem.graph;
  const std::vector<size_t> readers = last_readers(graph, groups);
  Parts parts{KernelCode::for_problem(problem)};
  std::map<NodeId, Stored> stored;
  const auto lookup = [&](NodeId id) { return stored.contains(id) ? stored.at(id) : problem.operand(id); };
  const auto filters = [&](NodeId conv) { return problem.operand(graph[conv].operands[Convolution::Weight])->buffer; };
  for (const Group& group : groups) {
    Cutter::Results results = problem.all_results();
    std::erase_if(results, [&](const auto& result) { return !group.serves(result.first); });
    for (const NodeId id : llvm::make_first_range(group.members)) {
      if (readers[id] <= parts.tasks.size() || llvm::is_contained(graph.outputs, id)) continue;
      const View view{graph[id].shape, graph[id].dtype, Layout::ChannelsLast};
      results.emplace_back(id, Stored{parts.frame.add(Buffer::around(view, Buffer::Temporary)), view});
    }
    parts.tasks.push_back(Cutter(graph, lookup, filters).cut(group, results));
    parts.tasks.back().problem.is_resized = problem.is_resized;
    stored.insert(results.begin(), results.end());
  }
  return parts;
}

/// Infinite where no kernel can run it.
double seconds_of(const KernelProblem& part, const Target& target) {
  if (part.group.kind == Group::Tile) return seconds_unchained(part, target);
  Offers offers("", 1);
  kChainFamily.offer(part, target, offers);
  return offers.bound();
}

std::string offer(const KernelProblem& problem, const Target& target, Offers& offers) {
  if (!offers.takes_engine("cut") || !(problem.is_resized || offers.takes_rivals())) return "";
  const std::variant<Chain, std::string> found = find_links(problem);
  const auto* chain = std::get_if<Chain>(&found);
  if (chain == nullptr) return "";
  // The parts get their schedules for one size, so a cut for twice the pixels is another schedule.
  const auto pixels = static_cast<uint64_t>(elements(problem.anchor().shape).hint() / chain->links[0].outputs);
  const uint64_t scale = std::bit_ceil(pixels);
  const auto add = [&](const std::vector<size_t>& ends) {
    const auto parts = std::make_shared<const Parts>(cut_into(problem, groups_of(*chain, ends)));
    double seconds = hidden_seconds(target);
    for (const Task& task : parts->tasks) seconds += seconds_of(task.problem, target) - hidden_seconds(target);
    if (std::isinf(seconds)) return;
    offers.add({str("cut after=", join(ends, ","), " pixels=", scale), seconds, [parts](const Solve& solve) {
                  KernelCode code = parts->frame;
                  for (const Task& task : parts->tasks) delegate(code, task, solve);
                  code.steps[0].notes.emplace_back("starts a chain that is cut, since its one kernel would be slower");
                  return code;
                }});
  };
  const size_t links = chain->links.size();
  for (size_t end = 1; end < links; ++end) add({end, links});
  std::vector<size_t> each(links);
  std::iota(each.begin(), each.end(), 1);
  if (links > 2) add(each);
  return "";
}

}  // namespace

const Family kCutChainFamily{"a cut chain", offer, Family::Chained};

}  // namespace upfuse::compiler
