#pragma once

// Asks the families for their schedules.

#include "compiler/kernels/family.h"
#include "compiler/partition/partition.h"
#include "upfuse/error.h"

namespace upfuse::compiler {

/// Which families may run a convolution.
enum class Route { Auto, Cudnn, Fused };

struct SearchOptions {
  Route route = Route::Auto;
  /// Words that the schedule of every convolution must have, such as "mma".
  std::string schedule = {};

  /// The words are then for chains alone, which are made as long as they can be.
  [[nodiscard]] bool asks_for_chains() const;
};

/// No schedule has the words of the options.
struct NoSchedule : Error {
  using Error::Error;
};

std::span<const Family* const> families();

/// The schedules that take at most `range` times as long as the best, which comes first. They refer to the problem
/// and the target. Throws NoSchedule if there are none.
std::vector<Schedule> find_schedules(const KernelProblem& problem, const Target& target, const SearchOptions& options,
                                     double range = 1);

/// For the partitioner, which asks about many chains.
Forecast forecast(const KernelProblem& problem, const Target& target, const SearchOptions& options);

/// The code of the schedule with the least estimated time, also for each part that it hands on.
Solution solve_by_estimate(const KernelProblem& problem, const Target& target, const SearchOptions& options);

}  // namespace upfuse::compiler
