#pragma once

// Estimates of time, as pure functions of problem, schedule and target. The constants are fitted to Hopper.

#include "compiler/schedule/tile_schedule.h"

namespace upfuse::compiler {

/// In seconds: what each resource would take alone, and the whole kernel.
struct Estimate {
  double multiplies = 0, epilogue = 0, loads = 0, shared_memory = 0, memory = 0;
  double total = 0;

  [[nodiscard]] std::string text() const;
};

Estimate estimate(const TileProblem& problem, const TileSchedule& schedule, const Target& target);

/// cuDNN's convolution, with the passes over memory before and after it.
double cudnn_seconds(const TileProblem& problem, const Target& target);

}  // namespace upfuse::compiler
