#include <algorithm>
#include <cmath>

#include "compiler/kernels/parts/mma/mma.h"
#include "compiler/kernels/tensor_core/schedule.h"

namespace upfuse::compiler {
namespace {

using enum Term;

bool leaves_little_l1(const TensorCoreSchedule& s, const Target& target) {
  return (s.shared_bytes + 1024) * s.blocks_per_sm > target.shared_bytes + 1024 - (32 << 10);
}

/// `steps` of one instruction's input channels.
Work count_multiplies(const TileCost& cost, const TensorCoreSchedule& s, const Target& target, double steps) {
  const double fragments = steps * cost.cells / kProductRows;
  return count_products(fragments * real(s.products->total_products),
                        fragments * real(s.products->total_slots * s.tile_channels), target, s.uses_wgmma,
                        real(s.thread_cells) / 2);
}

/// For `chunks` that are copied, each of which has to wait for a free slot.
void count_refills(TileCost& cost, const TensorCoreSchedule& s, double chunks) {
  const Feeding& feeding = s.feeding;
  // A patch that is kept holds all its slots until the tile's last job.
  const double ahead = real(feeding.patch_slots) - (feeding.keeps_patch ? real(feeding.chunks) - 0.5 : 1);
  cost[PatchRefills] += chunks / std::max(ahead, 0.5) / real(s.teams());
}

void count_copies(TileCost& cost, const TensorCoreSchedule& s) {
  const double chunks = (s.feeding.keeps_patch ? real(s.job_splits) : cost.jobs) * real(s.feeding.chunks);
  cost.add(s.copied_patch().count(chunks * real(std::ssize(s.tiles->segments))));
  count_refills(cost, s, chunks);
}

void count_patches(TileCost& cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  const Feeding& feeding = s.feeding;
  const double patches = feeding.keeps_patch ? real(s.job_splits) : cost.jobs;
  const double bytes = patches * real(s.tiles->patch_rows * feeding.chunks * feeding.loaded_units * 16);
  const double loaded = bytes * real(p.input_tensors);
  const bool along_channels = p.input_vector() > 1;
  const double size = real(p.element_bytes());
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
  if (along_channels && p.groups > 1) cost[Runs] += loaded / (real(p.group_inputs) * size);
  // Narrow groups share cache lines, which must stay in the L2 cache while a tile goes from one group to the next.
  if (constexpr double kCachedBytes = 128 << 10; along_channels && p.groups > 1) {
    const double tile_bytes = cost.cells * real(volume(s.cells.cell) * p.groups * p.group_inputs) * size;
    const double in_use = tile_bytes * real(s.teams() * s.blocks_per_sm) / real(s.job_splits);
    cost[Bytes] *= std::max(1.0, std::min(in_use / kCachedBytes, 128 / (real(p.group_inputs) * size)));
  }
  // Loads in flight need room in the L1 cache, which cp.async passes by.
  const bool is_async = s.loads_async();
  if (is_async) count_refills(cost, s, patches * real(feeding.chunks));
  if (!is_async && leaves_little_l1(s, target)) cost[SmallL1Bytes] += loaded;

  const double loaders = real(feeding.loader_warps * 32);
  const double rows = real(s.tiles->patch_rows) / pixels * (along_channels ? real(feeding.loaded_units) : 1);
  const double instructions = units * (2 * loads + 4 + (is_async ? 0 : values * (0.5 + p.prologue_cost))) +
                              real(s.job_splits) * std::ceil(rows / loaders) * loaders * 30;
  cost[Instructions] += instructions / kInstructionsPerCycle;
  cost[LoaderInstructions] += (instructions / loaders + patches * real(feeding.chunks) * 20) *
                              std::max(1.0, feeding.crowding) / real(s.teams());
  // Consumers that ping-pong share the ring, so part of it holds what the other still reads.
  const double held = real(feeding.patch_slots) / real(feeding.chunks);
  const double ahead = feeding.keeps_patch ? held - 0.75 : held * 0.75;
  if (s.ping_pongs) cost[PatchWaits] += patches * real(feeding.batches) * std::max(0.0, 1 - ahead);
}

/// Where blocks share out phase groups with unequal numbers of taps, the heaviest block's work over the mean.
double imbalance(const TensorCoreSchedule& s) {
  const std::vector<Ints>& taps = s.products->taps;
  if (s.jobs() >= std::ssize(taps)) return 1;
  Ints loads(taps.size() / s.jobs());
  for (size_t phase_group = 0; phase_group < taps.size(); ++phase_group)
    loads[phase_group / s.jobs()] += std::ssize(taps[phase_group]);
  return real(std::ranges::max(loads) * std::ssize(loads)) / real(s.products->weight_slots);
}

}  // namespace

void count_least_multiplies(TileCost& cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  cost.add(count_multiplies(cost, s, target, real(s.channel_tiles * ceil_div(p.group_inputs * p.element_bytes(), 32))));
}

Work count_work(TileCost cost, const TileProblem& p, const TensorCoreSchedule& s, const Target& target) {
  const Feeding& feeding = s.feeding;
  const double steps = real(s.channel_tiles * feeding.chunks * feeding.chunk_units / 2) * imbalance(s);
  cost[Multiplies] = cost[OperandReads] = cost[ConsumerMultiplies] = 0;
  cost.add(count_multiplies(cost, s, target, steps));
  cost[Stages] += std::max(real(s.cells.phase_groups()), real(s.products->weight_slots) / real(s.stage_slots)) *
                  real(s.channel_tiles * feeding.chunks);
  // Winograd's products add to one sum at a time. A lone warpgroup then waits between short stages, and two hide that.
  if (constexpr double kLeastStageCycles = 270; p.winograd_axis >= 0 && s.uses_wgmma && s.weights.streams()) {
    if (s.ping_pongs) cost[Multiplies] = std::max(cost[Multiplies], cost[Stages] * kLeastStageCycles);
    if (s.teams() * s.warps > 4) cost[Stages] = 0;
  }
  // What a consumer wants beside its accumulators: for each cell, for mma.sync, and for a staged store.
  const double wanted = 40 + real(s.thread_cells) + (s.uses_wgmma ? 0 : 20) + real(s.staging_registers());
  // With mma.sync it also lacks them between its multiplies.
  cost[Spills] =
      cost[ConsumerInstructions] * std::max(0.0, wanted - real(s.spare_registers())) * (s.uses_wgmma ? 1 : 3);
  if (!s.uses_wgmma) cost.count_instructions(cost[OperandReads] * 8 + cost[Multiplies] * target.mma_rate / 32);
  s.copies_patches ? count_copies(cost, s) : count_patches(cost, p, s, target);
  cost.add(s.weights.count(steps * real(s.products->weight_slots * s.tile_channels) * 32 / real(s.teams()), s));
  // A norm's second pass starts before this kernel has ended, and so keeps its small L1 cache.
  if (leaves_little_l1(s, target) && !p.partial_reductions.empty() && !p.stores.empty())
    cost[SmallL1Bytes] += cost.values * real(p.element_bytes());
  // Consumers that stream the same weights stay in step.
  const int64_t independent = !s.weights.streams() || s.ping_pongs ? s.consumers : 1;
  if (independent * s.blocks_per_sm == 1) cost[WeightWaits] = cost[WeightRefills];
  // Weights that the ring could hold at once are better resident, also where the counts tie.
  const int64_t weight_bytes =
      s.channel_tiles * feeding.chunks * feeding.chunk_units * s.products->weight_slots * s.tile_channels * 16;
  const bool streams_needlessly = s.weights.streams() && weight_bytes <= s.weights.slots * s.weights.stage_bytes / 2;
  return cost.work(independent) * (streams_needlessly ? 1.03 : 1);
}

Work TensorCoreSchedule::work_at(const KernelProblem& problem, const Target& target, const Ints& dims) const {
  const TileProblem tile(problem, dims);
  TileCost cost(tile, *this, target);
  cost.count_epilogue();
  return count_work(cost, tile, *this, target);
}

}  // namespace upfuse::compiler
