#include "compiler/partition/input_passes.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/partition/partitioner.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

class PassJoiner {
 public:
  PassJoiner(const Spec& spec, const Graph& graph, std::vector<Fusion>& fusions, const FormTest& changes_form)
      : spec_(spec),
        graph_(graph),
        fusions_(fusions),
        changes_form_(changes_form),
        users_(graph.users()),
        is_convolved_(find_convolved(graph)) {
    for (Fusion& fusion : fusions) {
      for (const NodeId id : fusion.stored) writers_[id] = &fusion;
    }
  }

  void run() {
    std::vector<std::pair<Fusion*, Input>> chosen;
    for (Fusion& fusion : fusions_) {
      if (fusion.group.kind != Group::Tile) continue;
      const Input input = input_of(fusion.group.anchor);
      if (!input.results.empty()) chosen.emplace_back(&fusion, input);
      candidates_.insert(input.results.begin(), input.results.end());
    }
    std::erase_if(chosen, [&](const auto& each) { return !wants_pass(*each.first, each.second); });
    for (const auto& [reader, input] : chosen) {
      reader->needs_pass = true;
      for (const NodeId id : input.results) leave_to_pass(*writers_.at(id), id);
    }
    std::erase_if(fusions_, [](const Fusion& f) { return f.group.kind == Group::Map && f.stored.empty(); });
  }

 private:
  /// A convolution's input is made of stored tensors by `moves`. Its pass could compute the `results` among those.
  struct Input {
    std::set<NodeId> results, moves;
  };

  [[nodiscard]] bool is_move(NodeId id) const {
    return !writers_.contains(id) && (graph_[id].as<Reindex>() != nullptr || graph_[id].as<Concat>() != nullptr);
  }

  [[nodiscard]] Input input_of(NodeId conv) const {
    const NodeId x = graph_[conv].operands[Convolution::Input];
    Input input;
    int64_t stored = 0;
    for (std::set<NodeId> open{x}; !open.empty();) {
      const NodeId id = open.extract(std::prev(open.end())).value();
      if (is_move(id)) {
        input.moves.insert(id);
        open.insert(graph_[id].operands.begin(), graph_[id].operands.end());
        continue;
      }
      stored += elements(graph_[id].shape).hint();
      if (suits_pass(id) && is_read_only_by(id, conv)) input.results.insert(id);
    }
    // The pass would repeat the norm's work on an input that is enlarged.
    return is_convolved_[x] && elements(graph_[x].shape).hint() < 2 * stored ? input : Input();
  }

  /// A map that copies a part of it, as for a cache, may compute that again.
  [[nodiscard]] bool is_read_only_by(NodeId id, NodeId conv) const {
    for (std::set<NodeId> open{id}; !open.empty();) {
      const NodeId read = open.extract(open.begin()).value();
      if (llvm::is_contained(graph_.outputs, read)) return false;
      for (const NodeId user : users_[read]) {
        if (is_move(user)) {
          open.insert(user);
        } else if (user != conv &&
                   (graph_[user].as<Reindex>() == nullptr || writers_.at(user)->group.kind != Group::Map)) {
          return false;
        }
      }
    }
    return true;
  }

  /// The members of the full shape that have waited for a reduction.
  [[nodiscard]] std::set<NodeId> after_reductions(const Group& group) const {
    std::set<NodeId> found;
    const auto waits = [&](NodeId id) {
      return found.contains(id) || (group.members.contains(id) && group.members.at(id).reduced);
    };
    for (const auto& [id, level] : group.members) {
      if (level == Level() && graph_[id].as<Pointwise>() != nullptr && llvm::any_of(graph_[id].operands, waits))
        found.insert(id);
    }
    return found;
  }

  [[nodiscard]] bool suits_pass(NodeId id) const {
    const Node& node = graph_[id];
    if (!writers_.contains(id) || node.known_at_bind) return false;
    const Group& group = writers_.at(id)->group;
    // The pieces of a concatenation of channels are stored in place.
    if (group.kind == Group::Map)
      return !joins_channels(node) && !has_empty_pieces(node) && node.as<Window>() == nullptr;
    return (group.kind == Group::Tile || group.kind == Group::Rows) && after_reductions(group).contains(id);
  }

  /// A map is a pass in any case. Another kernel applies its norm for nothing, so the schedule must be worth a pass.
  bool wants_pass(Fusion reader, const Input& input) {
    if (llvm::all_of(input.results, [&](NodeId id) { return writers_.at(id)->group.kind == Group::Map; })) {
      reader.needs_pass = true;
      reader.computed_again = input.moves;
      reader.computed_again.insert(input.results.begin(), input.results.end());
    }
    // The next layer mostly decides alike, and then applies this one's norm.
    for (const NodeId id : std::vector(reader.stored)) {
      if (candidates_.contains(id)) leave_to_pass(reader, id);
    }
    if (!draft_) draft_.emplace(spec_, graph_, fusions_);
    const KernelProblem problem = draft_->task_of(reader).problem;
    const auto [answer, is_new] = answers_.try_emplace(describe(problem));
    if (is_new) answer->second = changes_form_(problem);
    return answer->second;
  }

  /// The pass computes `result` from the reductions on, so the writer stores what goes into that.
  void leave_to_pass(Fusion& writer, NodeId result) const {
    std::erase(writer.stored, result);
    if (writer.group.kind == Group::Map) return;
    const std::set<NodeId> passed_on = after_reductions(writer.group);
    std::set<NodeId> seen;
    const std::vector<NodeId>& first = graph_[result].operands;
    for (std::vector<NodeId> open(first.rbegin(), first.rend()); !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      if (!writer.group.members.contains(id) || llvm::is_contained(writer.stored, id) || !seen.insert(id).second)
        continue;
      const Node& node = graph_[id];
      const bool widens = node.is("copy") && node.dtype == DType::Float32;
      if (widens || passed_on.contains(id)) {
        open.insert(open.end(), node.operands.rbegin(), node.operands.rend());
      } else {
        writer.stored.push_back(id);
      }
    }
  }

  const Spec& spec_;
  const Graph& graph_;
  std::vector<Fusion>& fusions_;
  const FormTest& changes_form_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_convolved_;
  std::map<NodeId, Fusion*> writers_;
  /// The results that some pass could compute.
  std::set<NodeId> candidates_;
  std::optional<Partitioner> draft_;
  std::map<std::string, bool> answers_;
};

}  // namespace

void join_input_passes(const Spec& spec, const Graph& graph, std::vector<Fusion>& fusions,
                       const FormTest& changes_form) {
  PassJoiner(spec, graph, fusions, changes_form).run();
}

}  // namespace upfuse::compiler
