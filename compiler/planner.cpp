#include "compiler/planner.h"

#include "compiler/emit/emitters.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/tile_planner.h"
#include "ir/text.h"

namespace upfuse::compiler {

Plan make_plan(const ir::Spec& spec, const Target& target, const PlanOptions& options) {
  if (options.route == Route::Cudnn && !options.schedule.empty()) fail("a schedule needs the fused backend, not cudnn");
  OptimisedGraph optimised = optimise(spec, {options.rewrites, options.route == Route::Cudnn});
  Plan plan{target, std::move(optimised.graph)};
  plan.rewrites = std::move(optimised.rewrites);
  PlanBuilder builder(spec, plan);
  TilePlanner tiles(builder, options);
  for (const Group& group : fuse(plan.graph)) {
    std::vector<BufferId> targets;
    for (const ir::NodeId id : group.stored) targets.push_back(builder.destination_of(id));
    switch (group.kind) {
      case Group::Tile: tiles.plan_convolution(group, targets); break;
      case Group::Rows: emit_rows(builder, group, targets); break;
      case Group::Map: tiles.plan_map(targets.front()); break;
    }
    for (const std::string& refusal : group.refusals) plan.steps.back().notes.push_back("stops before " + refusal);
    for (const BufferId id : targets) builder.publish(id);
  }
  plan_memory(plan);
  return plan;
}

}  // namespace upfuse::compiler
