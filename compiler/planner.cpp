#include "compiler/planner.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

#include "compiler/emit/emitters.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/tile_planner.h"
#include "compiler/recomputation.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using ir::NodeId;

/// Adds the steps of one group after another to a plan.
class Planner {
 public:
  Planner(const ir::Spec& spec, Plan& plan, const PlanOptions& options)
      : plan_(plan), builder_(spec, plan), tiles_(builder_, options) {}

  void add(const Group& group) {
    std::vector<Destination> targets;
    for (const NodeId id : group.stored) targets.push_back(destination_of(group, id));
    switch (group.kind) {
      case Group::Tile: tiles_.plan_convolution(group, targets); break;
      case Group::Rows: emit_rows(builder_, group, targets); break;
      case Group::Map: add_map(targets.front()); break;
    }
    for (const auto& [id, reason] : group.refusals)
      plan_.steps.back().notes.push_back(str("stops before v", id, " (", title(plan_.graph[id]), "): ", reason));
    for (const Destination& target : targets) {
      if (!group.concatenated.contains(target.node)) builder_.publish(target.buffer);
    }
  }

  [[nodiscard]] double seconds_to_recompute(const Group& group) const { return tiles_.seconds_without_stores(group); }

  /// For the passes that read the results of a group, which has been added.
  [[nodiscard]] double seconds_to_read_back(const Group& group) const {
    double bytes = 0;
    for (const Step& step : plan_.steps) {
      const bool reads_back = llvm::any_of(group.stored, [&](NodeId id) {
        const BufferId buffer = builder_.kept(id)->index;
        return llvm::is_contained(step.buffers, buffer) && !llvm::is_contained(step.writes, buffer);
      });
      // A convolution that reads them needs them stored in any case.
      if (reads_back && step.multiplies == 0) bytes += plan_.bytes_of(step.buffers);
    }
    return bytes / plan_.target.memory_bytes_per_second;
  }

 private:
  Destination destination_of(const Group& group, NodeId id) {
    if (!group.concatenated.contains(id)) return {id, builder_.destination_of(id)};
    const NodeId concat = group.concatenated.at(id);
    const std::vector<NodeId>& pieces = plan_.graph[concat].operands;
    placed_[concat].insert(id);
    return builder_.part_of(concat, llvm::find(pieces, id) - pieces.begin());
  }

  /// Of a concatenation that tiles have written into, only the other pieces are left to copy.
  void add_map(const Destination& target) {
    if (!placed_.contains(target.node)) return tiles_.plan_map(target);
    const std::vector<NodeId> pieces = plan_.graph[target.node].operands;
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (!placed_.at(target.node).contains(pieces[i])) tiles_.plan_map(builder_.part_of(target.node, i));
    }
  }

  Plan& plan_;
  PlanBuilder builder_;
  TilePlanner tiles_;
  std::map<NodeId, std::set<NodeId>> placed_;
};

/// Chooses, from a draft of the plan, which convolutions run a second time, and changes the graph to suit.
void choose_recomputation(const ir::Spec& spec, Plan& plan, const PlanOptions& options) {
  if (options.route == Route::Cudnn) return;
  std::vector<Group> groups = fuse(plan.graph);
  const std::vector<std::vector<NodeId>> users = plan.graph.users();
  const auto is_open = [&](const Group& group) { return can_recompute(plan.graph, users, group); };
  if (llvm::none_of(groups, is_open)) return;
  Plan draft = plan;
  // The picks name the nodes of the final graph.
  const PlanOptions unpicked{options.route, options.rewrites, options.schedule};
  Planner planner(spec, draft, unpicked);
  std::map<NodeId, double> seconds_again;
  for (const Group& group : groups) {
    if (is_open(group)) seconds_again[group.anchor] = planner.seconds_to_recompute(group);
    planner.add(group);
  }
  std::erase_if(groups, [&](const Group& group) {
    if (!seconds_again.contains(group.anchor)) return true;
    const double stored = planner.seconds_to_read_back(group);
    const double again = seconds_again.at(group.anchor);
    Choice choice{str("v", group.anchor, " for its norm"), "", {{"store", stored}, {"recompute", again}}};
    const bool cheaper = again < stored;
    choice.taken = options.picks.contains(choice.key) ? options.picks.at(choice.key) : cheaper ? "recompute" : "store";
    return plan.choices.emplace_back(std::move(choice)).taken == "store";
  });
  plan.graph = with_recomputation(plan.graph, groups);
}

}  // namespace

Plan make_plan(const ir::Spec& spec, const Target& target, const PlanOptions& options) {
  if (options.route == Route::Cudnn && !options.schedule.empty()) fail("a schedule needs the fused backend, not cudnn");
  OptimisedGraph optimised = optimise(spec, {options.rewrites, options.route == Route::Cudnn});
  Plan plan{target, std::move(optimised.graph)};
  plan.rewrites = std::move(optimised.rewrites);
  choose_recomputation(spec, plan, options);
  Planner planner(spec, plan, options);
  for (const Group& group : fuse(plan.graph)) planner.add(group);
  plan_memory(plan);
  return plan;
}

}  // namespace upfuse::compiler
