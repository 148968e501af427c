#include <algorithm>
#include <cmath>

#include "compiler/kernels/tensor_core/schedule.h"

namespace upfuse::compiler {
namespace {

using enum Term;

/// `steps` of one instruction's input channels.
void count_multiplies(TileCost& cost, const TensorCoreSchedule& s, const Target& target, double steps) {
  // Of wgmma's rate, mma.sync reaches about two thirds.
  const double rate = target.tensor_rate * (s.uses_wgmma || !target.has_wgmma() ? 1 : 0.65);
  const double columns = real(s.passes->total_slots * s.tile_channels);
  const double fragments = steps * cost.cells / 64;
  // An instruction of 64 rows reads 2 KiB of the patch. With mma.sync each warp reads the weights for itself.
  cost[OperandReads] =
      fragments * (16 * real(s.passes->total_products) + columns * (s.uses_wgmma ? 0.25 : 2 / real(s.rows)));
  cost[Multiplies] = fragments * columns * 512 / rate;
  cost[OwnMultiplies] = std::max(cost[Multiplies], cost[OperandReads]);
}

void count_patches(TileCost& cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  const Feeding& feeding = s.feeding;
  const double patches = feeding.keeps_patch ? real(s.slices) : cost.jobs;
  const double bytes = patches * real(s.tiles->patch_rows * feeding.chunks * feeding.loaded_units * 16);
  const double loaded = bytes * real(p.input_tensors);
  const bool along_channels = p.input_vector() > 1;
  const double size = real(static_cast<int64_t>(size_of(p.dtype)));
  const double pixels = real(s.tiles->pixel_vector);
  // What a loader does for one unit of each of the pixels that it takes together.
  const double values = 16 / size * pixels;
  const double loads = values / pixels / real(p.input_vector()) * real(p.input_tensors);
  const double units = bytes / 16 / pixels;
  const double run = along_channels ? real(feeding.loaded_units * 16) : 0;
  const double spread = p.input_channels_last ? real(p.groups * p.group_inputs) : 1;
  const double pitch = size * pixels * spread * real(s.cells.step[2]) / 128;
  const double lines = along_channels ? 32 / real(feeding.loaded_units) * std::min(std::ceil(run / 128), pitch)
                                      : std::min(32.0, 1 + 32 * pitch);
  cost[SharedAccesses] += bytes / kSharedBytesPerCycle;
  cost[CacheLines] += units / 32 * loads * lines;
  // Each of the stretches of a strided patch touches all sectors.
  cost[Level2Bytes] += along_channels ? loaded * std::max(1.0, kSectorBytes / (real(p.group_inputs) * size))
                                      : loaded * real(s.cells.step[2]);
  // A miss fetches 256 bytes, of which a slice of one group uses a part.
  if (along_channels && p.groups > 1) cost[Pieces] += loaded / (real(p.group_inputs) * size);
  // Loads in flight need room in the L1 cache.
  if ((s.shared_bytes + 1024) * s.blocks_per_sm > target.shared_bytes + 1024 - (32 << 10)) cost[StarvedBytes] += loaded;

  const double loaders = real(feeding.loader_warps * 32);
  const double rows = real(s.tiles->patch_rows) / pixels * (along_channels ? real(feeding.loaded_units) : 1);
  const double instructions = units * (2 * loads + 4 + values * (0.5 + p.prologue_cost)) +
                              real(s.slices) * std::ceil(rows / loaders) * loaders * 30;
  cost[Instructions] += instructions / kInstructionsPerCycle;
  cost[LoaderInstructions] += (instructions / loaders + patches * real(feeding.chunks) * 20) *
                              std::max(1.0, feeding.crowding) / real(s.teams());
  cost[Batches] += patches * real(feeding.batches) / real(s.teams());
  // Workers that take turns share the ring, so part of it holds what the other still reads.
  const double held = real(feeding.patch_slots) / real(feeding.chunks);
  const double ahead = feeding.keeps_patch ? held - 0.75 : s.takes_turns ? held * 0.75 : held;
  cost[s.takes_turns ? SharedLateBatches : LateBatches] += patches * real(feeding.batches) * std::max(0.0, 1 - ahead);
}

void count_weights(TileCost& cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target,
                   double steps) {
  const Feeding& feeding = s.feeding;
  const double bytes = steps * real(s.passes->weight_slots * s.tile_channels) * 32;
  if (feeding.weights == Feeding::Resident) {
    cost[ResidentBytes] = bytes / real(s.slices) * real(s.blocks_per_sm);
    return;
  }
  const double streamed = bytes / real(s.teams());
  cost[SharedAccesses] += streamed / kSharedBytesPerCycle * (feeding.weights == Feeding::Bulk ? 1 : 2);
  // What the cluster's other block sends takes as long to arrive.
  cost[Level2Bytes] += streamed;
  const double rounds = cost.tiles * real(s.slices) / real(s.teams() * s.blocks_per_sm * target.multiprocessors);
  cost[ColdWeights] = streamed / real(s.cluster_blocks) * cold_share(p.weight_bytes(), rounds);
  // Some of the ring is always being read, and in a cluster one more stage waits for the other block.
  const double in_flight = (real(feeding.weight_slots) - 1 - 0.75 * real(s.cluster_blocks)) * real(feeding.stage_bytes);
  cost[WeightTrips] += streamed / in_flight;
}

/// Where slices share out passes with unequal numbers of taps, the heaviest slice's work over the mean.
double imbalance(const TensorCoreSchedule& s) {
  const std::vector<Ints>& taps = s.passes->taps;
  if (s.jobs() >= std::ssize(taps)) return 1;
  Ints loads(taps.size() / s.jobs());
  for (size_t pass = 0; pass < taps.size(); ++pass) loads[pass / s.jobs()] += std::ssize(taps[pass]);
  return real(std::ranges::max(loads) * std::ssize(loads)) / real(s.passes->weight_slots);
}

}  // namespace

void count_least_multiplies(TileCost& cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  count_multiplies(cost, s, target,
                   real(s.channel_tiles * ceil_div(p.group_inputs * static_cast<int64_t>(size_of(p.dtype)), 32)));
}

Work count_work(TileCost cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  const Feeding& feeding = s.feeding;
  const double steps = real(s.channel_tiles * feeding.chunks * feeding.chunk_units / 2) * imbalance(s);
  count_multiplies(cost, s, target, steps);
  cost[Stages] += std::max(real(s.cells.passes()), real(s.passes->weight_slots) / real(feeding.stage_slots)) *
                  real(s.channel_tiles * feeding.chunks);
  // What a worker wants beside its accumulators: for each cell, for mma.sync, and for a staged store.
  const double staging = 3 * real(s.rows) + (s.staging.copiers > 0 ? 0 : 8 * real(s.staging.strips));
  const double wanted = 40 + real(s.rows) + (s.uses_wgmma ? 0 : 20) + (s.staging.channels > 0 ? staging : 0);
  cost[SpilledInstructions] = cost[WarpInstructions] * std::max(0.0, wanted - real(s.spare_registers()));
  if (!s.uses_wgmma) cost.count_instructions(cost[OperandReads] * 8 + cost[Multiplies] * target.tensor_rate / 32);
  count_patches(cost, p, s, target);
  count_weights(cost, p, s, target, steps);
  // Workers that stream the same weights stay in step.
  const int64_t independent = feeding.weights == Feeding::Resident || s.takes_turns ? s.workers : 1;
  if (independent * s.blocks_per_sm == 1) cost[LoneWeightTrips] = cost[WeightTrips];
  return cost.work(independent);
}

}  // namespace upfuse::compiler
