#include "compiler/fusion.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/passes/passes.h"
#include "compiler/tile_fusion.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

// Bounds on the instructions per element. An epilogue is unrolled about a hundred times, so its bound is what keeps
// compile times short.
constexpr int kMaxEpilogueCost = 250;
constexpr int kMaxInlineCost = 1000;
constexpr int kMaxRepeatedCost = 40;
constexpr int kLoadCost = 2;

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph), users_(graph.users()), last_anchor_(graph.size(), -1), group_of_(graph.size(), -1) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId operand : graph[id].operands)
        last_anchor_[id] = std::max(last_anchor_[id], last_anchor_[operand]);
      if (is_anchor(id)) last_anchor_[id] = id;
    }
  }

  std::vector<Group> run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (is_anchor(id) && group_of_[id] < 0) grow(id);
    }
    for (const Group& group : groups_) {
      if (group.kind == Group::Rows) gather(group);
    }
    add_maps();
    for (Group& group : groups_) find_stored(group);
    // A group reads only what earlier anchors lead to, and a map runs right after the last of its anchors.
    const auto place = [&](const Group& group) { return std::pair(last_anchor_[group.anchor], group.anchor); };
    std::sort(groups_.begin(), groups_.end(), [&](const Group& a, const Group& b) { return place(a) < place(b); });
    return std::move(groups_);
  }

 private:
  [[nodiscard]] bool is_anchor(NodeId id) const {
    return graph_[id].as<Convolution>() != nullptr || graph_[id].as<Reduce>() != nullptr;
  }

  [[nodiscard]] bool is_output(NodeId id) const {
    return std::find(graph_.outputs.begin(), graph_.outputs.end(), id) != graph_.outputs.end();
  }

  void grow(NodeId anchor) {
    const bool is_tile = graph_[anchor].as<Convolution>() != nullptr;
    Group group{is_tile ? Group::Tile : Group::Rows, anchor, {{anchor, {{1, 1, 1}, !is_tile}}}};
    std::set<NodeId> offered(users_[anchor].begin(), users_[anchor].end());
    if (!is_tile) {
      for (const NodeId sibling : users_[graph_[anchor].operands[0]]) {
        if (sibling > anchor && shares_pass(anchor, sibling)) offered.insert(sibling);
      }
    }
    int cost = 0;
    for (; !offered.empty(); offered.erase(offered.begin())) {
      const NodeId id = *offered.begin();
      if (group_of_[id] >= 0 || !has_operands_ready(group, id)) continue;
      const Verdict verdict = cost > kMaxEpilogueCost ? "the kernel is long enough"
                              : is_tile               ? join_tile(graph_, group, graph_[id])
                                                      : join_rows(group, id);
      if (const auto* reason = std::get_if<std::string>(&verdict)) {
        group.refusals[id] = *reason;
        continue;
      }
      group.members[id] = std::get<Level>(verdict);
      cost += own_cost(graph_[id]);
      offered.insert(users_[id].begin(), users_[id].end());
    }
    add(std::move(group));
  }

  void add(Group group) {
    for (const auto& member : group.members) group_of_[member.first] = static_cast<int>(groups_.size());
    groups_.push_back(std::move(group));
  }

  /// Lets the tile that makes the rows' operand reduce its own share of them, unless the rows are read again anyway.
  void gather(const Group& rows) {
    const int source = group_of_[graph_[rows.anchor].operands[0]];
    const bool reads_again = std::any_of(rows.members.begin(), rows.members.end(),
                                         [](const auto& member) { return !member.second.reduced; });
    if (reads_again || source < 0 || !can_gather(graph_, groups_[source], graph_[rows.anchor])) return;
    for (const auto& member : rows.members) {
      if (graph_[member.first].as<Reduce>() == nullptr) continue;
      groups_[source].gathered.push_back(member.first);
      groups_[source].refusals.erase(member.first);
    }
  }

  void find_stored(Group& group) {
    for (const auto& member : group.members) {
      const NodeId id = member.first;
      std::vector<NodeId> readers = users_[id];
      std::erase_if(readers, [&](NodeId user) { return group.serves(user); });
      if (readers.empty() && !is_output(id)) continue;
      group.stored.push_back(id);
      if (is_output(id) || readers.size() > 1 || group_of_[readers[0]] < 0) continue;
      if (!can_concatenate(group, id, graph_[readers[0]])) continue;
      group.concatenated[id] = readers[0];
      group.refusals.erase(readers[0]);
    }
  }

  [[nodiscard]] bool has_operands_ready(const Group& group, NodeId id) const {
    const std::vector<NodeId>& operands = graph_[id].operands;
    return std::all_of(operands.begin(), operands.end(), [&](NodeId operand) {
      return group.members.contains(operand) || last_anchor_[operand] < group.anchor;
    });
  }

  /// Two fields of one reducer over one operand.
  [[nodiscard]] bool shares_pass(NodeId anchor, NodeId other) const {
    const Reduce& a = *graph_[anchor].as<Reduce>();
    const auto* b = graph_[other].as<Reduce>();
    return b != nullptr && graph_[anchor].operands == graph_[other].operands && a.reducer == b->reducer &&
           a.axes == b->axes && a.channel_block == b->channel_block;
  }

  [[nodiscard]] Verdict join_rows(const Group& group, NodeId id) const {
    const Node& node = graph_[id];
    const Node& anchor = graph_[group.anchor];
    const Shape& full = graph_[anchor.operands[0]].shape;
    const Level per_row{{1, 1, 1}, true};
    if (shares_pass(group.anchor, id)) return per_row;
    const bool reads_elements = std::any_of(node.operands.begin(), node.operands.end(), [&](NodeId operand) {
      return group.members.contains(operand) && !group.members.at(operand).reduced;
    });
    if (const auto* reduce = node.as<Reduce>()) {
      const bool same_rows = reduce->axes == anchor.as<Reduce>()->axes && reduce->channel_block == 1;
      return same_rows && reads_elements ? Verdict(per_row) : "it reduces other rows";
    }
    if (node.as<Pointwise>() == nullptr) return "it reads other elements than the row's";
    if (node.shape == anchor.shape && !reads_elements) return per_row;
    if (node.shape != full || anchor.as<Reduce>()->channel_block > 1) return "it has another shape than the rows";
    if (elements(full).hint() / elements(anchor.shape).hint() > kLongRow) return "the rows are too long to read twice";
    return Level{};
  }

  /// Whether `user` evaluates an element of `id` several times.
  [[nodiscard]] bool repeats(NodeId user, NodeId id) const {
    const Node& node = graph_[user];
    if (node.as<Convolution>() != nullptr) return true;
    if (const auto* window = node.as<Window>()) return window->pool.kernel != window->pool.stride;
    return node.as<Concat>() != nullptr || elements(node.shape).hint() >= 2 * elements(graph_[id].shape).hint();
  }

  /// Gives a kernel of its own to each output outside the groups, and to what would be dear to recompute.
  void add_maps() {
    std::vector<int64_t> costs(graph_.size(), kLoadCost);
    std::vector<bool> pools(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (group_of_[id] >= 0 || node.operands.empty() || (node.known_at_bind && !is_output(id))) continue;
      int64_t cost = own_cost(node);
      bool has_pool = node.as<Window>() != nullptr;
      for (const NodeId operand : std::set(node.operands.begin(), node.operands.end())) {
        cost += graph_.constant_value(operand) ? 0 : costs[operand];
        has_pool |= pools[operand];
      }
      const std::vector<NodeId>& users = users_[id];
      const bool repeated = std::any_of(users.begin(), users.end(), [&](NodeId user) { return repeats(user, id); });
      const bool unrolled = std::any_of(users.begin(), users.end(), [&](NodeId user) { return group_of_[user] >= 0; });
      const bool dear =
          has_pool ? repeated || users.size() > 1 || unrolled : (repeated || unrolled) && cost > kMaxRepeatedCost;
      if (dear || cost > kMaxInlineCost || is_output(id)) {
        add({Group::Map, id, {{id, {}}}});
      } else {
        costs[id] = cost;
        pools[id] = has_pool;
      }
    }
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  /// The last convolution or reduction that a node is or depends on.
  std::vector<NodeId> last_anchor_;
  std::vector<int> group_of_;
  std::vector<Group> groups_;
};

}  // namespace

Triple Group::pool() const {
  Triple box{1, 1, 1};
  for (const auto& member : members) {
    for (size_t axis = 0; axis < 3; ++axis) box[axis] = std::lcm(box[axis], member.second.pool[axis]);
  }
  return box;
}

bool Group::reduces() const {
  return std::any_of(members.begin(), members.end(), [](const auto& member) { return member.second.reduced; });
}

bool Group::narrows() const {
  return std::any_of(members.begin(), members.end(), [](const auto& member) { return member.second.narrowed; });
}

bool Group::serves(NodeId id) const {
  return members.contains(id) || std::count(gathered.begin(), gathered.end(), id) > 0;
}

std::vector<Group> fuse(const Graph& graph) { return Fuser(graph).run(); }

int own_cost(const Node& node) {
  if (const auto* pointwise = node.as<Pointwise>()) return pointwise->function->cost;
  return node.as<Convolution>() != nullptr || node.operands.empty() ? 0 : 1;
}

}  // namespace upfuse::compiler
