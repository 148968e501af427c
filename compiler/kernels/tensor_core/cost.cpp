#include <algorithm>
#include <cmath>

#include "compiler/kernels/tensor_core/schedule.h"

namespace upfuse::compiler {
namespace {

using namespace cost;

/// The cycles in which the tensor cores read their operands, and in which they multiply, for one instruction's inputs.
struct StepCycles {
  double reads, multiplies;
};

StepCycles step_cycles(const TileCost& cost, const TensorCoreSchedule& s, const Target& target) {
  const double columns = real(s.passes->total_slots * s.tile_channels);
  const double fragments = cost.cells / 64;
  // An instruction of 64 rows reads 2 KiB of the patch. With mma.sync each warp reads the weights for itself.
  const double reads =
      fragments * (16 * real(s.passes->total_products) + columns * (s.uses_wgmma ? 0.25 : 2 / real(s.rows)));
  const double rate = target.tensor_rate * (s.uses_wgmma || !target.has_wgmma() ? 1 : kWarpMultiplyRate);
  return {reads, std::max(reads, fragments * columns * 512 / rate)};
}

void count_patches(TileCost& cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  const Feeding& feeding = s.feeding;
  const double patches = feeding.keeps_patch ? real(s.slices) : cost.jobs;
  const double bytes = patches * real(s.tiles->patch_rows * feeding.chunks * feeding.chunk_units * 16);
  const bool along_channels = p.input_vector() > 1;
  const double pixels = real(s.tiles->pixel_vector);
  // What a loader does for one unit of each of the pixels that it takes together.
  const double values = 16 / real(static_cast<int64_t>(size_of(p.dtype))) * pixels;
  const double loads = values / pixels / real(p.input_vector());
  const double load_cycles = along_channels ? kPackedLoadCycles : kPlanarLoadCycles * loads / 4 / pixels;
  cost.shared += (1 + load_cycles) * bytes / kSharedBytesPerCycle;
  // Loads in flight need room in the L1 cache.
  const bool starves_cache = (s.shared_bytes + 1024) * s.blocks_per_sm > target.shared_bytes + 1024 - (32 << 10);
  cost.bytes += cost.tiles * bytes *
                ((starves_cache ? kStarvedPatchBytes : kPatchBytes) + (s.slices > 1 ? kSlicedPatchBytes : 0));
  cost.epilogue += bytes / 16 / pixels * (loads + values * (1 + p.prologue_cost)) / kInstructionsPerCycle;

  const double unit_cycles = (loads + 4) * kLoaderCyclesPerValue / 2 + values * p.prologue_cost * kLoaderCyclesPerOp;
  const double rows = real(s.tiles->patch_rows) / pixels * (along_channels ? real(feeding.chunk_units) : 1);
  cost.loads = patches * (real(feeding.batches) * (kLoadLatency + real(feeding.load_batch) * unit_cycles) +
                          real(feeding.chunks) * kLoaderCyclesPerChunk) +
               real(s.slices) * std::ceil(rows / real(feeding.loader_warps * 32)) * kLoaderCyclesPerRow;
  cost.loads *= 1 + kCrowdingPenalty * std::max(0.0, feeding.crowding - kHarmlessCrowding);
  // Without room for the next patch, its loads start late.
  const double ahead = real(feeding.patch_slots) / real(feeding.chunks) - (feeding.keeps_patch ? 0.75 : 0);
  cost.multiplies += cost.loads / real(s.workers) * std::max(0.0, 1 - ahead) * kFullRingPenalty;
}

void count_weights(TileCost& cost, const TensorCoreSchedule& s, const Target& target, double steps) {
  const Feeding& feeding = s.feeding;
  const double bytes = steps * real(s.passes->weight_slots * s.tile_channels) * 32;
  if (feeding.weights == Feeding::Resident) {
    cost.startup = bytes / real(s.slices) / kStartBytesPerCycle / target.cycles_per_second;
    return;
  }
  const double streamed = bytes / real(s.workers);
  cost.shared += streamed / kSharedBytesPerCycle * (feeding.weights == Feeding::Bulk ? 1 : 2);
  cost.bytes += cost.tiles * streamed * kWeightBytes;
  // Some of the ring is always being read or refilled.
  const double in_flight = (real(feeding.weight_slots) - 2.5) * real(feeding.stage_bytes * s.blocks_per_sm);
  cost.multiplies = soft_maximum({cost.multiplies, streamed * kWeightLatency / in_flight});
}

}  // namespace

void count_least_multiplies(TileCost& cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  const double steps = real(s.channel_tiles * ceil_div(p.group_inputs * static_cast<int64_t>(size_of(p.dtype)), 32));
  cost.multiplies = steps * step_cycles(cost, s, target).multiplies + cost.jobs * kJobCycles;
}

Estimate estimate(TileCost cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  const Feeding& feeding = s.feeding;
  const double steps = real(s.channel_tiles * feeding.chunks * feeding.chunk_units / 2);
  const StepCycles step = step_cycles(cost, s, target);
  const double stages = std::max(real(s.cells.passes()), real(s.passes->weight_slots) / real(feeding.stage_slots)) *
                        real(s.channel_tiles * feeding.chunks);
  cost.multiplies =
      steps * step.multiplies + stages * (s.uses_wgmma ? kStageCycles : kWarpStageCycles) + cost.jobs * kJobCycles;
  count_patches(cost, p, s, target);
  count_weights(cost, s, target, steps);
  cost.shared += steps * step.reads * kOperandReadShare;
  cost.epilogue += steps * cost.cells / 64 * real(s.passes->total_products) * kProductInstructions;
  const double staging =
      kStagedRowRegisters * real(s.rows) + (s.staging.copiers > 0 ? 0 : kStripRegisters * real(s.staging.strips));
  const double wanted = kBaseRegisters + kRowRegisters * real(s.rows) + (s.uses_wgmma ? 0 : kWarpRegisters) +
                        (s.staging.channels > 0 ? staging : 0);
  cost.epilogue *= 1 + kSpillPenalty * std::max(0.0, wanted - real(s.spare_registers()));
  // Workers that stream the same weights stay nearly in step, and a lone warp waits out each of its mma.sync.
  return cost.estimate(
      {feeding.weights == Feeding::Resident ? 1 : kInStepOverlap, s.uses_wgmma, s.uses_wgmma ? 1 : 1.5});
}

}  // namespace upfuse::compiler
