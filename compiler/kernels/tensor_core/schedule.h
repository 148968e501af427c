#pragma once

#include "compiler/kernels/family.h"
#include "compiler/kernels/parts/source/source.h"
#include "compiler/kernels/parts/tiling/tile_cost.h"
#include "compiler/kernels/parts/tiling/tiling_search.h"
#include "compiler/kernels/parts/weights/weights.h"
#include "compiler/kernels/tensor_core/products.h"

namespace upfuse::compiler {

/// How a kernel gets its patches: see tile_sources.cuh.
struct Feeding {
  int64_t loader_warps = 0;
  /// 16-byte units of input channels in a chunk. A few channels fill only one, and the other stays zero.
  int64_t chunk_units = 0, loaded_units = 0, chunks = 0;
  /// The patch is loaded once for all jobs of a tile.
  bool keeps_patch = false;
  int64_t patch_pitch = 0, patch_slots = 0;
  /// A loader takes `load_chunks` chunks together, `load_batch` units at a time, and a patch in `batches` such steps.
  int64_t load_chunks = 0, load_batch = 0, batches = 0;
  /// From about 1 on, a loader's loop is so long or has so many rows that it spills.
  double crowding = 0;

  [[nodiscard]] int64_t patch_bytes() const { return chunk_units * patch_pitch * 16; }
};

struct TensorCoreSchedule : Tiling {
  /// Or else warps load them.
  bool copies_patches = false;
  /// The tensor cores can take the input as it is stored, in whole units.
  bool has_plain_input = false;
  std::shared_ptr<const ProductTable> products;
  Feeding feeding;
  /// Resident ones have a single slot.
  WeightFeed weights;
  /// The most phase slots of weights in a stage.
  int64_t stage_slots = 0;

  /// What a consumer's thread has beside its accumulators.
  [[nodiscard]] int64_t spare_registers() const {
    return std::max(consumer_registers, launch_registers()) - accumulators();
  }
  /// What it wants of those for a staged store.
  [[nodiscard]] int64_t staging_registers() const {
    return staging.channels == 0 ? 0 : 3 * thread_cells + (staging.store_warps > 0 ? 0 : 8 * staging.strips);
  }
  /// Whether the warps that load use cp.async.
  [[nodiscard]] bool loads_async() const {
    return has_plain_input && !uses_wgmma && !copies_patches && products->second_taps.empty();
  }
  [[nodiscard]] CopiedPatch copied_patch() const {
    return {tiles->patch_box, cells.step, tiles->group_pitch(), feeding.chunk_units};
  }
  [[nodiscard]] SharedMemory memory() const;
  [[nodiscard]] std::vector<Choice> choices() const;
  /// With some registers moved either way, and with half as many loads in flight.
  [[nodiscard]] std::vector<TensorCoreSchedule> variants() const;
  [[nodiscard]] Work work_at(const KernelProblem& problem, const Target& target, const Ints& dims) const;
  [[nodiscard]] KernelCode write(const KernelProblem& problem, const Target& target, const Solve& solve) const;
};

// feeding.cpp

/// Moves registers from the producers to the consumers if these need them. False where they do not suffice.
bool share_registers(const Target& target, TensorCoreSchedule& schedule);
void choose_chunks(const TileProblem& problem, TensorCoreSchedule& schedule, NextChoice next);
/// How patches are loaded and kept, and how weights arrive.
void choose_feeding(const TileProblem& problem, const Target& target, TensorCoreSchedule& schedule, NextChoice next);

// cost.cpp

/// Counts the least that the multiplies take, whatever the chunks and the feeding.
void count_least_multiplies(TileCost& cost, const TileProblem& problem, const TensorCoreSchedule& schedule,
                            const Target& target);
/// `cost` has the epilogue counted.
Work count_work(TileCost cost, const TileProblem& problem, const TensorCoreSchedule& schedule, const Target& target);

}  // namespace upfuse::compiler
