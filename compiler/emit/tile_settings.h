#pragma once

#include "compiler/emit/kernel_writer.h"
#include "compiler/schedule/tile_schedule.h"

namespace upfuse::compiler {

/// Writes the constants and sizes that the device headers read from a tile kernel's struct.
void write_tile_settings(KernelWriter& writer, const TileProblem& problem, const TileSchedule& schedule);

/// Adds the buffer for the weights of `conv`, packed for the schedule.
BufferId add_packed_weights(PlanBuilder& builder, ir::NodeId conv, const TileProblem& problem,
                            const TileSchedule& schedule);

template <class Three>
std::string braced(const Three& values) {
  return str("{", join(values), "}");
}

}  // namespace upfuse::compiler
