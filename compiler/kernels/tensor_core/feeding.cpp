// Shares a tensor-core kernel's shared memory and registers between patches, weights and staging.

#include <algorithm>

#include "compiler/kernels/tensor_core/schedule.h"
#include "compiler/problem/winograd.h"

namespace upfuse::compiler {
namespace {

constexpr int64_t kMaxPatchSlots = 16;
constexpr int64_t kMaxWeightSlots = 12;
/// Weights come from the L2 cache as fast as they are used only with about this much on its way.
constexpr int64_t kWeightRingBytes = 80 << 10;
/// A loader thread keeps the address of each of its patch rows in registers.
constexpr int64_t kMaxRowsPerLoader = 24;
constexpr double kMaxUnrolledLoads = 40;
/// What a consumer's thread needs beside its accumulators, and a loader's beside its data.
constexpr int64_t kConsumerOverhead = 40, kLoaderOverhead = 28;

bool plan_loads(const TileProblem& problem, TensorCoreSchedule& schedule) {
  Feeding& feeding = schedule.feeding;
  const int64_t rows = schedule.tiles->patch_rows / schedule.tiles->pixel_vector;
  const bool along_channels = problem.input_vector() > 1;
  const int64_t unit_lanes = along_channels ? feeding.loaded_units : 1;
  const int64_t others = (schedule.weights.streams() ? 1 : 0) + schedule.consumers * schedule.staging.store_warps;
  feeding.loader_warps = (schedule.producer_warps - others) / schedule.teams();
  if (feeding.loader_warps <= 0 || 32 % unit_lanes != 0) return false;
  if (schedule.copies_patches) {
    feeding.loader_warps = 1;
    feeding.patch_pitch = round_up(rows, 1024 / 16 / feeding.chunk_units);
    return can_copy_chunks(problem, feeding.chunk_units);
  }
  // As LoadedTile deals out the rows.
  const int64_t sweep_rows = feeding.loader_warps * 32 / unit_lanes;
  const int64_t units = feeding.loaded_units / unit_lanes;
  const int64_t rest = rows % sweep_rows;
  const int64_t items = rows / sweep_rows * units + (rest > 0 ? ceil_div(units, sweep_rows / rest) : 0);
  const int64_t own_rows = ceil_div(rows, sweep_rows);
  const int64_t tensor_registers = along_channels || problem.dtype == DType::Float32 ? 4 : 8;
  const int64_t unit_registers = tensor_registers * problem.input_tensors;
  const int64_t free = std::min<int64_t>(schedule.producer_registers, 128) - kLoaderOverhead - 3 * own_rows;
  // The tensors of a single unit can be loaded one after another.
  if (own_rows > kMaxRowsPerLoader || free < tensor_registers) return false;
  const int64_t room = std::max<int64_t>(1, free / unit_registers);
  // The longer the unrolled loop, the more addresses ptxas works out ahead and spills.
  const double chunk_length = static_cast<double>(items * unit_registers) / 4 * (1 + problem.prologue_cost / 8) *
                              (1 + static_cast<double>(own_rows) / 8);
  feeding.batches = 0;
  for (int64_t together = 1; together == 1 || static_cast<double>(together) * chunk_length <= kMaxUnrolledLoads;
       ++together) {
    const int64_t steps = ceil_div(together * items, room);
    const int64_t batches = feeding.chunks / together * steps;
    if (feeding.chunks % together != 0 || (feeding.batches > 0 && batches * 5 > feeding.batches * 4)) continue;
    feeding.batches = batches;
    feeding.load_chunks = together;
    feeding.crowding = static_cast<double>(together) * chunk_length / kMaxUnrolledLoads +
                       static_cast<double>(own_rows * 8) / static_cast<double>(schedule.producer_registers);
    feeding.load_batch = ceil_div(together * items, steps);
  }
  // Threads that store neighbouring units of a row must meet different banks.
  const int64_t skew = along_channels ? std::max<int64_t>(1, 8 / feeding.chunk_units) : 0;
  feeding.patch_pitch = round_up(schedule.tiles->patch_rows - skew, 8) + skew;
  return true;
}

/// The smallest stage that deals the longest list into as few stages as `stage_bytes` would.
int64_t balanced_stage_slots(const ProductTable& table, int64_t slot_bytes, int64_t stage_bytes) {
  int64_t widest = 1;
  int64_t longest = 1;
  for (const std::vector<Product>& list : table.product_lists) {
    int64_t slots = 0;
    for (const Product& product : list) {
      widest = std::max(widest, product.slots);
      slots += product.weight_slots();
    }
    longest = std::max(longest, slots);
  }
  return std::max(widest, ceil_div(longest, ceil_div(longest * slot_bytes, stage_bytes)));
}

bool share_memory(TensorCoreSchedule& schedule, int64_t budget, int64_t stage_bytes) {
  // The driver keeps 1 KiB for each block, and the barriers and the alignment of the rings take this much.
  constexpr int64_t kOverheadBytes = 1024 + 1024 + 128, kMostBarrierSlots = 48;
  Feeding& feeding = schedule.feeding;
  WeightFeed& weights = schedule.weights;
  const ProductTable& table = *schedule.products;
  const int64_t slot_bytes = schedule.tile_channels * feeding.chunk_units * 16;
  const int64_t patch_bytes = schedule.teams() * feeding.patch_bytes();
  if (weights.streams()) {
    schedule.stage_slots = balanced_stage_slots(table, slot_bytes, stage_bytes);
    weights = {weights.kind, 3, schedule.stage_slots * slot_bytes};
  } else {
    // A block with only some phase groups may get the heaviest ones.
    const int64_t groups = schedule.cells.phase_groups();
    int64_t slots = schedule.jobs() / groups * table.weight_slots;
    if (schedule.jobs() % groups != 0) {
      for (const Ints& taps : table.taps) slots = std::max(slots, schedule.jobs() * std::ssize(taps));
    }
    schedule.stage_slots = table.weight_slots;
    weights = {weights.kind, 1, slots * feeding.chunks * slot_bytes};
  }
  // The copy engine refills a slot only once it is free, so it needs one beyond those that are read.
  feeding.patch_slots = feeding.keeps_patch       ? feeding.chunks
                        : schedule.copies_patches ? 2
                                                  : std::min<int64_t>(2, feeding.chunks);
  int64_t free = budget / schedule.blocks_per_sm - kOverheadBytes - schedule.epilogue_bytes() -
                 weights.slots * weights.stage_bytes - feeding.patch_slots * patch_bytes;
  const int64_t most_patches = std::min(kMaxPatchSlots, (kMostBarrierSlots - kMaxWeightSlots) / schedule.teams());
  if (free < 0 || feeding.patch_slots > most_patches) return false;

  const auto grow = [&](int64_t& slots, int64_t bytes, int64_t most) {
    const int64_t more = std::clamp<int64_t>(most - slots, 0, free / bytes);
    slots += more;
    free -= more * bytes;
  };
  const auto grow_weights = [&](int64_t most) {
    if (weights.streams()) grow(weights.slots, weights.stage_bytes, std::min(most, kMaxWeightSlots));
  };
  grow_weights(4);
  grow(feeding.patch_slots, patch_bytes, std::min(most_patches, feeding.patch_slots + 1));
  grow_weights(ceil_div(kWeightRingBytes, std::max<int64_t>(weights.stage_bytes, 1)));
  grow(feeding.patch_slots, patch_bytes,
       std::min(most_patches, std::max<int64_t>(schedule.copies_patches ? 6 : 3, 2 * feeding.chunks)));
  grow_weights(kMaxWeightSlots);
  schedule.shared_bytes = schedule.memory().bytes();
  return true;
}

/// What shared memory leaves is L1 cache, which holds the loads in flight.
void choose_rings(const Target& target, TensorCoreSchedule& schedule, NextChoice next) {
  for (const int64_t stage_bytes : {20 << 10, 10 << 10}) {
    int64_t previous = 0;
    for (const int64_t left_to_cache : {0, 32 << 10, 64 << 10}) {
      if (!share_memory(schedule, target.shared_bytes + 1024 - left_to_cache, stage_bytes)) break;
      if (schedule.shared_bytes != previous) next();
      previous = schedule.shared_bytes;
      if (schedule.copies_patches) break;
    }
    if (!schedule.weights.streams()) break;
  }
}

}  // namespace

SharedMemory TensorCoreSchedule::memory() const {
  SharedMemory all = first_memory();
  const int64_t readers = feeding.keeps_patch ? consumers / teams() : 1;
  all.add_ring("patch_ring", {feeding.patch_slots, feeding.patch_bytes(),
                              copies_patches ? 1 : feeding.loader_warps * 32, readers * consumer_arrivals(), teams()});
  weights.place(all, *this, teams());
  return with_epilogues(std::move(all));
}

bool share_registers(const Target& target, TensorCoreSchedule& s) {
  const int64_t start = s.launch_registers();
  s.consumer_registers = 0;
  s.producer_registers = start;
  // A thread that only starts copies needs few. One of two warpgroups may be store warps.
  const bool only_copies = s.copies_patches && s.producer_warps == 4;
  // A lone block of two warpgroups has all that a thread can have.
  const bool can_gain = target.has_wgmma() && s.threads() * s.blocks_per_sm > 256;
  if (can_gain && s.accumulators() + (only_copies ? 3 : 2) * kConsumerOverhead > start)
    s.leave_to_producers(only_copies ? 40 : start >= 160 ? 88 : start >= 128 ? 72 : 56);
  return s.spare_registers() >= kConsumerOverhead;
}

std::vector<TensorCoreSchedule> TensorCoreSchedule::variants() const {
  std::vector<TensorCoreSchedule> all;
  const int64_t start = launch_registers();
  for (const int64_t registers : {consumer_registers + 8, consumer_registers - 8}) {
    if (consumer_registers == 0 || registers <= start || registers > 256) continue;
    TensorCoreSchedule& other = all.emplace_back(*this);
    other.consumer_registers = registers;
    other.producer_registers = start - round_up(ceil_div((registers - start) * consumers * warps, producer_warps), 8);
  }
  if (feeding.load_batch > 1) all.emplace_back(*this).feeding.load_batch = ceil_div(feeding.load_batch, 2);
  return all;
}

void choose_chunks(const TileProblem& problem, TensorCoreSchedule& schedule, NextChoice next) {
  Feeding& feeding = schedule.feeding;
  const int64_t units = round_up(ceil_div(problem.group_inputs * problem.element_bytes(), 16), 2);
  for (feeding.chunk_units = 2; feeding.chunk_units <= std::min<int64_t>(units, 8); feeding.chunk_units += 2) {
    feeding.chunks = ceil_div(units, feeding.chunk_units);
    feeding.loaded_units = schedule.products->second_taps.empty() ? feeding.chunk_units : 1;
    // A chunk must not reach into the next product, and the descriptors of a long one spill beside that many sums.
    const bool is_crowded = feeding.chunk_units > 4 && schedule.spare_registers() < 2 * kConsumerOverhead;
    const int64_t products = winograd::products_for(problem.winograd_outputs());
    if (problem.winograd_axis >= 0 && (units % (products * feeding.chunk_units) != 0 || is_crowded)) continue;
    if (feeding.chunks * feeding.chunk_units * 8 <= units * 9) next();
  }
}

void choose_feeding(const TileProblem& problem, const Target& target, TensorCoreSchedule& schedule, NextChoice next) {
  Feeding& feeding = schedule.feeding;
  // The jobs that share a patch must be of one group.
  const bool can_keep = schedule.jobs() > 1 && schedule.job_splits % problem.groups == 0;
  for (const WeightFeed::Kind weights : {WeightFeed::Resident, WeightFeed::Bulk, WeightFeed::Async}) {
    if (weights == WeightFeed::Bulk && !target.has_bulk_copy()) continue;
    if (weights == WeightFeed::Async && schedule.uses_wgmma) continue;
    schedule.weights.kind = weights;
    if (!plan_loads(problem, schedule)) continue;
    for (const bool keeps : {true, false}) {
      feeding.keeps_patch = keeps;
      if (keeps && !can_keep) continue;
      const bool may_share =
          weights == WeightFeed::Bulk && schedule.uses_wgmma && schedule.job_splits == 1 && schedule.blocks_per_sm == 1;
      for (schedule.cluster_blocks = may_share ? 2 : 1; schedule.cluster_blocks > 0; --schedule.cluster_blocks)
        choose_rings(target, schedule, next);
      schedule.cluster_blocks = 1;
    }
  }
}

}  // namespace upfuse::compiler
