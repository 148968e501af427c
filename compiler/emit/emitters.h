#pragma once

// Each emitter writes a kernel and appends its step to the plan.

#include "compiler/plan/builder.h"
#include "compiler/schedule/tile_schedule.h"

namespace upfuse::compiler {

/// Computes the node of `target` element by element.
void emit_map(PlanBuilder& builder, const Destination& target);

/// One kernel, or more where long rows are reduced in parts. `targets` are for `group.stored`.
void emit_rows(PlanBuilder& builder, const Group& group, const std::vector<Destination>& targets);

struct TileKernel {
  const Group& group;
  const TileProblem& problem;
  const TileSchedule& schedule;
  /// In the order of `problem.stores`.
  std::vector<Destination> targets;
  /// cuDNN's result, if it has run the group's convolution. It lacks the bias.
  std::optional<BufferId> convolved = {};
};

Step& emit_tile(PlanBuilder& builder, const TileKernel& kernel);

}  // namespace upfuse::compiler
