#include "compiler/fusion.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/passes/passes.h"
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

/// A level to join the group at, or the reason not to.
using Verdict = std::variant<Level, std::string>;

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
    add_maps();
    for (Group& group : groups_) {
      for (const auto& member : group.members) {
        const std::vector<NodeId>& users = users_[member.first];
        const bool escapes =
            std::any_of(users.begin(), users.end(), [&](NodeId user) { return !group.members.contains(user); });
        if (escapes || is_output(member.first)) group.stored.push_back(member.first);
      }
    }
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
                              : is_tile               ? join_tile(group, graph_[id])
                                                      : join_rows(group, id);
      if (const auto* reason = std::get_if<std::string>(&verdict)) {
        group.refusals.push_back(str("v", id, " (", title(graph_[id]), "): ", *reason));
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

  [[nodiscard]] bool has_operands_ready(const Group& group, NodeId id) const {
    const std::vector<NodeId>& operands = graph_[id].operands;
    return std::all_of(operands.begin(), operands.end(), [&](NodeId operand) {
      return group.members.contains(operand) || last_anchor_[operand] < group.anchor;
    });
  }

  [[nodiscard]] Verdict join_tile(const Group& group, const Node& node) const {
    const Node& conv = graph_[group.anchor];
    std::optional<Level> found;
    for (const NodeId operand : node.operands) {
      const auto member = group.members.find(operand);
      if (member == group.members.end()) continue;
      if (found && found->pool != member->second.pool) return "its operands are pooled differently";
      found = member->second;
      if (node.as<Pointwise>() == nullptr) continue;
      Shape shape = graph_[operand].shape;
      if (node.rank() == conv.rank() && node.shape[1] == conv.shape[1]) shape[1] = conv.shape[1];
      if (node.shape != shape) return "it broadcasts the tile to a larger shape";
    }
    Level level = *found;
    if (node.as<Pointwise>() != nullptr) return Level{level.pool, node.shape[1] != conv.shape[1]};
    if (const auto* reduce = node.as<Reduce>()) {
      if (reduce->axes != std::vector{1} || reduce->channel_block > 1) return "it reduces beyond a pixel's channels";
      if (conv.as<Convolution>()->groups > 1) return "the channels of different groups lie in different tiles";
      if (reduce->reducer == Reducer::Moments || reduce->reducer == Reducer::ExpSum) return "it has too many channels";
      level.reduced = true;
    } else if (const auto* window = node.as<Window>()) {
      if (!tiles_its_input(node, window->pool)) return "its windows overlap or cross the edge";
      for (size_t i = 0; i < window->pool.kernel.size(); ++i) {
        level.pool[3 - window->pool.kernel.size() + i] *= window->pool.kernel[i];
      }
    } else {
      return "it reads other pixels than the tile's";
    }
    Group larger = group;
    larger.members[graph_.size()] = level;
    const Triple pool = larger.pool();
    const int64_t channels = larger.reduces() ? round_up(conv.shape[1].hint(), 8) : 8;
    if (*std::max_element(pool.begin(), pool.end()) > kMaxCellValues || volume(pool) * channels > kMaxCellValues) {
      return "the values that it combines do not fit in registers";
    }
    return level;
  }

  [[nodiscard]] bool tiles_its_input(const Node& node, const PoolOp& pool) const {
    if (pool.kind == PoolOp::AdaptiveAverage || pool.kernel != pool.stride) return false;
    for (size_t i = 0; i < pool.kernel.size(); ++i) {
      const Size whole_windows = floor_div(graph_[node.operands[0]].shape[i + 2], pool.kernel[i]);
      if (pool.padding[i] != 0 || pool.dilation[i] != 1 || node.shape[i + 2] != whole_windows) return false;
    }
    return true;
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

std::vector<Group> fuse(const Graph& graph) { return Fuser(graph).run(); }

int own_cost(const Node& node) {
  if (const auto* pointwise = node.as<Pointwise>()) return pointwise->function->cost;
  return node.as<Convolution>() != nullptr || node.operands.empty() ? 0 : 1;
}

}  // namespace upfuse::compiler
