#include "compiler/partition/homes.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

#include "ir/graph/reach.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

std::optional<Home> common_home(const Graph& graph, const std::map<NodeId, Home>& homes, const Node& concat) {
  std::optional<Home> first;
  Size channels = 0;
  for (const NodeId piece : concat.operands) {
    if (!homes.contains(piece)) return {};
    const Home& home = homes.at(piece);
    if (!first) first = home;
    if (home.whole != first->whole || home.start[1] != first->start[1] + channels) return {};
    channels = channels + graph[piece].shape[1];
  }
  return first;
}

std::optional<Home> padded_home(const Graph& graph, const std::vector<std::vector<NodeId>>& users, NodeId id) {
  const auto convolves = [&](NodeId user) { return graph[user].as<Convolution>() != nullptr; };
  for (const NodeId user : users[id]) {
    if (!llvm::all_of(users[user], convolves) || llvm::is_contained(graph.outputs, user)) continue;
    if (const std::optional<Padding> padding = padding_of(graph, user))
      return Home{user, Shape(padding->before.begin(), padding->before.end())};
  }
  return {};
}

}  // namespace

std::map<NodeId, Home> find_homes(const Graph& graph, const std::vector<Fusion>& fusions,
                                  const std::vector<Layout>& layouts) {
  std::set<NodeId> movable;
  std::vector<NodeId> concats;
  for (const Fusion& fusion : fusions) {
    const Group& group = fusion.group;
    if (graph[group.anchor].known_at_bind) continue;
    if (joins_channels(graph[group.anchor])) concats.push_back(group.anchor);
    for (const NodeId id : fusion.stored) {
      if (group.members.contains(id) && !group.members.at(id).reduced) movable.insert(id);
    }
  }
  for (const NodeId output : graph.outputs) movable.erase(output);
  llvm::stable_sort(concats, [&](NodeId a, NodeId b) { return graph[a].shape[1].hint() > graph[b].shape[1].hint(); });

  const std::vector<std::vector<NodeId>> users = graph.users();
  std::map<NodeId, Home> homes;
  for (const NodeId concat : concats) {
    const std::optional<Home> common = common_home(graph, homes, graph[concat]);
    if (common && movable.erase(concat) > 0) homes.emplace(concat, *common);
    Shape start(graph[concat].rank());
    for (const NodeId piece : graph[concat].operands) {
      const bool fits = graph[piece].dtype == graph[concat].dtype && llvm::count(graph[concat].operands, piece) == 1 &&
                        (users[piece].size() == 1 || layouts[piece] == layouts[concat]);
      if (fits && movable.erase(piece) > 0) homes.emplace(piece, Home{concat, start});
      start[1] = start[1] + graph[piece].shape[1];
    }
  }
  for (const Fusion& fusion : fusions) {
    const NodeId id = fusion.group.anchor;
    if (fusion.group.kind != Group::Map || !movable.contains(id) || graph[id].as<Concat>() != nullptr) continue;
    const std::optional<Home> home = padded_home(graph, users, id);
    if (home && layouts[home->whole] == Layout::ChannelsLast) homes.emplace(id, *home);
  }
  return homes;
}

}  // namespace upfuse::compiler
