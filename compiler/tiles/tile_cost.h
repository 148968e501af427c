#pragma once

// The part of a tile kernel's estimated time that all engines have: its epilogue, and how the resources combine.

#include "compiler/tiles/cost_constants.h"
#include "compiler/tiles/tiling.h"

namespace upfuse::compiler {

/// What one multiprocessor can do in a cycle.
constexpr double kInstructionsPerCycle = 128, kSharedBytesPerCycle = 128;

inline double real(int64_t value) { return static_cast<double>(value); }

/// Like the largest, but near-equal terms get in each other's way.
double soft_maximum(std::initializer_list<double> terms);

/// In seconds: what each resource would take alone, and the whole kernel.
struct Estimate {
  double multiplies = 0, epilogue = 0, loads = 0, shared_memory = 0, memory = 0;
  double total = 0;

  [[nodiscard]] std::string text() const;
};

/// Counts cycles of a multiprocessor for one tile with all its jobs, and DRAM bytes for the whole kernel.
/// An engine adds its own work to the counts.
class TileCost {
 public:
  TileCost(const TileProblem& problem, const Tiling& tiling, const Target& target);

  void count_epilogue();
  /// For an engine without feeders: how many cache lines a warp's load of the input touches.
  [[nodiscard]] double lines_per_load() const;

  /// How well an engine hides one kind of work behind another. The defaults are for one without feeders.
  struct Overlap {
    /// What each further worker of a block counts for, beside one that is wholly on its own.
    double independence = 1;
    /// The multiplies run beside the warps that start them.
    bool is_asynchronous = false;
    /// The slow-down of the multiplies where a scheduler has only one warp.
    double lone_warp_penalty = 1;
  };
  [[nodiscard]] Estimate estimate(const Overlap& overlap) const;
  /// No estimate from these counts, or from larger ones, is below this.
  [[nodiscard]] double least_seconds() const;

  /// `values` counts a tile's outputs, idle ones too.
  double cells, tiles, jobs, values;
  double bytes, multiplies = 0, epilogue = 0, loads = 0, shared = 0;
  /// In seconds.
  double startup = 0;

 private:
  [[nodiscard]] double share_of(const Level& level) const;
  double count_spatial_reductions();
  double count_direct(const TileStore& store, double stored, double size);
  double count_staged(const TileStore& store, double stored, double size);

  const TileProblem& p_;
  const Tiling& s_;
  const Target& target_;
  /// For the busiest multiprocessor, which sets the time.
  double tiles_of_block_, blocks_of_sm_, seconds_per_cycle_;
  double stalls_ = 0, sheltered_ = 0, exposed_ = 0;
};

}  // namespace upfuse::compiler
