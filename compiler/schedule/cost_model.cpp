#include "compiler/schedule/cost_model.h"

#include <algorithm>
#include <cmath>

#include "compiler/schedule/cost_constants.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using namespace cost;

/// What one multiprocessor can do in a cycle.
constexpr double kInstructionsPerCycle = 128, kSharedBytesPerCycle = 128;

double real(int64_t value) { return static_cast<double>(value); }

/// Like the largest, but near-equal terms get in each other's way.
double soft_maximum(std::initializer_list<double> terms) {
  double sum = 0;
  for (const double term : terms) sum += std::pow(term, kSoftness);
  return std::pow(sum, 1 / kSoftness);
}

/// Counts cycles of a multiprocessor for one tile with all its jobs, and DRAM bytes for the whole kernel.
class Model {
 public:
  Model(const TileProblem& problem, const TileSchedule& schedule, const Target& target)
      : p_(problem),
        s_(schedule),
        target_(target),
        cells_(real(schedule.tiles->size)),
        tiles_(real(schedule.tiles->count.hint())),
        jobs_(real(schedule.channel_tiles * schedule.cells.passes())),
        values_(cells_ * real(volume(schedule.cells.cell) * schedule.channel_tiles * schedule.tile_channels)),
        bytes_(problem.bytes) {}

  Estimate run() {
    count_epilogue();
    if (s_.uses_tensor_cores()) {
      count_tensor_cores();
    } else {
      count_plain();
    }
    // The busiest multiprocessor sets the time.
    const double blocks = real(s_.blocks(target_).hint());
    const double tiles_of_block = std::ceil(tiles_ * real(s_.slices) / blocks / real(s_.workers)) * real(s_.workers);
    const double blocks_of_sm = std::ceil(blocks / target_.multiprocessors);
    const double scale = blocks_of_sm * tiles_of_block / real(s_.slices) / target_.cycles_per_second;
    const double together = std::min(blocks_of_sm, real(resident_blocks()));

    Estimate e{multiplies_ * scale, epilogue_ * scale, loads_ * scale / (together * real(s_.workers)), shared_ * scale,
               bytes_ / target_.memory_bytes_per_second};
    // Workers that stream the same weights stay nearly in step, so little of their epilogues is hidden.
    const bool in_step = s_.uses_tensor_cores() && s_.feeding.weights != Feeding::Resident;
    const double agents = together * (in_step ? 1 + kInStepOverlap * real(s_.workers - 1) : real(s_.workers));
    const double hidden = s_.engine == Engine::Wgmma
                              ? (together > 1 ? kBlockOverlap : kWgmmaOverlap) * (1 - 1 / (agents * agents))
                              : 1 - 1 / agents;
    const double warps = together * real(s_.workers * s_.warps);
    // A lone warp on a scheduler waits out each of its mma.sync instructions.
    if (s_.engine == Engine::Mma && warps < 8) e.multiplies *= 1.5;
    const double compute =
        (e.multiplies + e.epilogue - hidden * std::min(e.multiplies, e.epilogue - exposed_ * scale)) *
        (1 + (s_.uses_tensor_cores() ? kFewWarpsPenalty : kPlainWarpsPenalty) / warps);
    // Loads wait behind the stores.
    e.loads *= 1 + kCrowdedLatency * e.memory / std::max({compute, e.loads, e.memory});
    const double ramp = (compute + e.loads) / (blocks_of_sm * tiles_of_block * real(s_.jobs())) *
                        (s_.uses_tensor_cores() ? kRamp : kPlainTail * together);
    e.total = soft_maximum({compute, e.loads, e.shared_memory, e.memory}) + ramp + startup_ + kLaunchSeconds;
    return e;
  }

 private:
  [[nodiscard]] int64_t resident_blocks() const {
    return std::min(s_.blocks_per_sm, (target_.shared_bytes + 1024) / (s_.shared_bytes + 1024));
  }

  /// How many values a level has for each of the convolution's.
  [[nodiscard]] double share_of(const Level& level) const {
    return 1 / real(volume(level.pool) * (level.reduced ? p_.channels() : 1) *
                    (level.narrowed ? p_.output[2].hint() / level.pool[2] : 1));
  }

  double count_spatial_reductions() {
    const double threads = jobs_ * real(s_.warps * 32);
    double instructions = 0;
    for (const TileGather& gather : p_.gathers) {
      const double weight = gather.reducer == ir::Reducer::Moments || gather.reducer == ir::Reducer::ExpSum ? 3 : 1;
      const double states = gather.level.reduced ? 1 : real(s_.columns());
      instructions += (values_ * share_of(gather.level) + threads * (states + 8) * kGatherInstructions) * weight;
      stalls_ += jobs_ * kMeetingCycles;
    }
    for (const Level& level : p_.row_reductions) {
      const double states = values_ / real(volume(level.pool) * 2 * (s_.cells.pass[2] / level.pool[2]));
      instructions += states * (10 + real(s_.tiles->pitch.hint()) / 12);
      stalls_ += jobs_ * kMeetingCycles;
    }
    return instructions;
  }

  void count_epilogue() {
    double instructions =
        values_ * (p_.epilogue_cost + 1) + jobs_ * real(s_.warps * 32) * kRowInstructions * real(s_.rows + 1);
    instructions += count_spatial_reductions();
    double port = 0;
    for (const TileStore& store : p_.stores) {
      const double share = share_of(store.level);
      const double size = real(static_cast<int64_t>(size_of(store.dtype)));
      const bool staged = &store == &p_.stores.front() && s_.staging.channels > 0;
      instructions += staged ? count_staged(store, values_ * share, size) : count_direct(store, values_ * share, size);
      port += p_.output_elements() / tiles_ * share * size / kStoreBytesPerCycle;
    }
    // The barriers of a staged store keep half as many loads in flight.
    const double operand_bytes = p_.epilogue_bytes / tiles_ / real(s_.warps * 32) * (s_.staging.channels > 0 ? 2 : 1);
    const double arithmetic = instructions / kInstructionsPerCycle / kEpilogueIssueRate;
    epilogue_ = operand_bytes * kOperandCycles * (1 + kOperandRowPenalty * real(s_.rows)) +
                soft_maximum({arithmetic, port * (1 - sheltered_) + stalls_});
    if (!p_.stores_planes()) exposed_ = std::min(epilogue_, port * kExposedStoreShare);
    if (s_.staging.channels == 0) epilogue_ += (1 - kDirectStoreOverlap) * std::min(arithmetic, port);
  }

  double count_direct(const TileStore& store, double values, double size) {
    const bool along_channels = store.layout == Layout::ChannelsLast && !store.level.reduced && p_.channels() > 1;
    const double vector =
        std::min(16 / size, real(along_channels ? s_.channel_run : vector_along_w(p_, s_.cells, store.level)));
    const int64_t width = s_.cells.cell[2] / store.level.pool[2];
    // The bytes that one instruction writes side by side, and the run that a warp writes in all.
    const double piece = size * vector *
                         (along_channels          ? real(s_.lanes)
                          : vector == real(width) ? 32 / real(s_.lanes)
                                                  : 1);
    const bool whole_rows = s_.cells.pass[2] == s_.cells.cell[2];
    const double run = size * (along_channels ? real(std::min(s_.tile_channels, p_.group_outputs))
                               : whole_rows   ? real(width) * 64 / real(s_.lanes)
                                              : real(s_.cells.pass[2] / store.level.pool[2]));
    const int64_t sector = kSectorBytes / static_cast<int64_t>(size);
    const Size row = floor_div(p_.output[2], store.level.pool[2]);
    const bool aligned = along_channels ? p_.channels() % sector == 0 || s_.channel_tiles == 1
                                        : row.is_multiple_of(sector) && s_.cells.origin[2] == 0 &&
                                              (s_.tiles->pitch * width).is_multiple_of(sector);
    const double real_bytes = values * size * p_.output_elements() / values_;
    const bool split_sectors = std::fmod(run, kSectorBytes) != 0 && !(along_channels && s_.channel_tiles == 1);
    if (!aligned || split_sectors) bytes_ += real_bytes / std::max(run, real(kSectorBytes)) * kOpenSeamBytes;
    if (along_channels && s_.channel_tiles > 1) bytes_ += real_bytes / run * kTilePieceBytes / 2;
    bytes_ += real_bytes * kWarpPieceBytes / std::max(piece, real(kSectorBytes));
    stalls_ += values * size / kStoreBytesPerCycle * std::max(0.0, kSectorBytes / piece - 1) / 2;
    shared_ += values * size / kSharedBytesPerCycle * kDirectStoreCycles;
    return values / vector * (size == 2 ? 1 + vector / 2 : 1.2);
  }

  double count_staged(const TileStore& store, double values, double size) {
    const Staging& staging = s_.staging;
    const double threads = real(s_.warps * 32);
    const double channels = real(staging.channels);
    const int64_t height = s_.cells.cell[1] / store.level.pool[1];
    const double lines = s_.cells.pass[1] == s_.cells.cell[1] ? real(height) : 1;
    const double rounds = values / (cells_ * lines * real(s_.cells.cell[2] / store.level.pool[2] * s_.tile_channels));
    const double flushes = rounds * real(s_.tile_channels / staging.channels);
    const double pitch = real(s_.tiles->pitch.hint());
    const bool within_rows = s_.tiles->pitch.is_multiple_of(s_.tiles->size);
    const double runs = lines == real(height) ? (pitch > cells_ ? lines + (lines - 1) * cells_ / pitch : 2 * lines - 1)
                                              : cells_ / pitch + (within_rows ? 0 : 1);
    const double vector = staging.aligned ? std::min(16 / size, real(vector_along_w(p_, s_.cells, store.level))) : 1;
    const double strips = real(staging.strips + staging.edge_strips);
    shared_ += values * std::max(size * vector, staging.aligned ? 4.0 : 8.0) / vector / kSharedBytesPerCycle +
               values * size / kSharedBytesPerCycle * kStagedStoreCycles +
               flushes * channels * real(staging.edge_strips) * 8;
    stalls_ += flushes * kFlushCycles * (staging.copiers > 0 ? 0.2 : 1) + rounds * kRoundCycles;
    // Between the lines of one tile, the halves of a seam come a whole job apart.
    const double seam = staging.aligned ? 0 : lines == real(height) ? kSeamBytes : kOpenSeamBytes;
    bytes_ += tiles_ * flushes * channels * std::max(runs, 1.0) * (seam + kTilePieceBytes);
    if (staging.copiers > 0) sheltered_ = kCopierOverlap * std::min(1.0, 0.5 + real(staging.buffers) * jobs_ / flushes);
    const double copying = staging.copiers > 0 ? 0.3 : 1;
    return values / vector * (size == 2 ? 1 + std::max(1.0, vector / 2) : 1) +
           copying * flushes * channels * strips * 32 * 4 +
           rounds * threads *
               (60 + real(staging.runs) * (15 + copying * 4 * strips * real(ceil_div(staging.period, s_.warps))));
  }

  void count_tensor_cores() {
    const Feeding& feeding = s_.feeding;
    const double steps = real(s_.channel_tiles * feeding.chunks * feeding.chunk_units / 2);
    const double columns = real(s_.passes->total_slots * s_.tile_channels);
    const double fragments = cells_ / 64;
    const bool wide = s_.engine == Engine::Wgmma;
    const double products = real(s_.passes->total_products);
    // An instruction of 64 rows reads 2 KiB of the patch. With mma.sync each warp reads the weights for itself.
    const double reads = steps * fragments * (16 * products + columns * (wide ? 0.25 : 2 / real(s_.rows)));
    const double rate = target_.tensor_rate * (wide || !target_.has_wgmma() ? 1 : kWarpMultiplyRate);
    const double stages = std::max(real(s_.cells.passes()), real(s_.passes->weight_slots) / real(feeding.stage_slots)) *
                          real(s_.channel_tiles * feeding.chunks);
    multiplies_ = std::max(reads, steps * fragments * columns * 512 / rate) +
                  stages * (wide ? kStageCycles : kWarpStageCycles) + jobs_ * kJobCycles;
    count_patches();
    count_weights(steps);
    shared_ += reads * kOperandReadShare;
    epilogue_ += steps * fragments * products * kProductInstructions;
    const double staging =
        kStagedRowRegisters * real(s_.rows) + (s_.staging.copiers > 0 ? 0 : kStripRegisters * real(s_.staging.strips));
    const double wanted = kBaseRegisters + kRowRegisters * real(s_.rows) + (wide ? 0 : kWarpRegisters) +
                          (s_.staging.channels > 0 ? staging : 0);
    epilogue_ *= 1 + kSpillPenalty * std::max(0.0, wanted - real(s_.spare_registers()));
  }

  void count_patches() {
    const Feeding& feeding = s_.feeding;
    const double patches = feeding.keeps_patch ? real(s_.slices) : jobs_;
    const double bytes = patches * real(s_.tiles->patch_rows * feeding.chunks * feeding.chunk_units * 16);
    const bool along_channels = p_.input_vector() > 1;
    const double pixels = real(s_.tiles->pixel_vector);
    // What a loader does for one unit of each of the pixels that it takes together.
    const double values = 16 / real(static_cast<int64_t>(size_of(p_.dtype))) * pixels;
    const double loads = values / pixels / real(p_.input_vector());
    const double load_cycles = along_channels ? kPackedLoadCycles : kPlanarLoadCycles * loads / 4 / pixels;
    shared_ += (1 + load_cycles) * bytes / kSharedBytesPerCycle;
    // Loads in flight need room in the L1 cache.
    const bool starves_cache = (s_.shared_bytes + 1024) * s_.blocks_per_sm > target_.shared_bytes + 1024 - (32 << 10);
    bytes_ +=
        tiles_ * bytes * ((starves_cache ? kStarvedPatchBytes : kPatchBytes) + (s_.slices > 1 ? kSlicedPatchBytes : 0));
    epilogue_ += bytes / 16 / pixels * (loads + values * (1 + p_.prologue_cost)) / kInstructionsPerCycle;

    const double unit_cycles = (loads + 4) * kLoaderCyclesPerValue / 2 + values * p_.prologue_cost * kLoaderCyclesPerOp;
    const double rows = real(s_.tiles->patch_rows) / pixels * (along_channels ? real(feeding.chunk_units) : 1);
    loads_ = patches * (real(feeding.batches) * (kLoadLatency + real(feeding.load_batch) * unit_cycles) +
                        real(feeding.chunks) * kLoaderCyclesPerChunk) +
             real(s_.slices) * std::ceil(rows / real(feeding.loader_warps * 32)) * kLoaderCyclesPerRow;
    loads_ *= 1 + kCrowdingPenalty * std::max(0.0, feeding.crowding - kHarmlessCrowding);
    // Without room for the next patch, its loads start late.
    const double ahead = real(feeding.patch_slots) / real(feeding.chunks) - (feeding.keeps_patch ? 0.75 : 0);
    multiplies_ += loads_ / real(s_.workers) * std::max(0.0, 1 - ahead) * kFullRingPenalty;
  }

  void count_weights(double steps) {
    const Feeding& feeding = s_.feeding;
    const double bytes = steps * real(s_.passes->weight_slots * s_.tile_channels) * 32;
    if (feeding.weights == Feeding::Resident) {
      startup_ = bytes / real(s_.slices) / kStartBytesPerCycle / target_.cycles_per_second;
      return;
    }
    const double streamed = bytes / real(s_.workers);
    shared_ += streamed / kSharedBytesPerCycle * (feeding.weights == Feeding::Bulk ? 1 : 2);
    bytes_ += tiles_ * streamed * kWeightBytes;
    // Some of the ring is always being read or refilled.
    const double in_flight = (real(feeding.weight_slots) - 2.5) * real(feeding.stage_bytes * s_.blocks_per_sm);
    multiplies_ = soft_maximum({multiplies_, streamed * kWeightLatency / in_flight});
  }

  void count_plain() {
    const double threads = real(s_.warps * 32);
    const double size = real(static_cast<int64_t>(size_of(p_.dtype)));
    const double vector = p_.input_vector() > 1 && (!p_.convolves || s_.mixes_groups) ? real(s_.channel_run) : 1;
    // How many cache lines a warp's load touches.
    const double lines =
        p_.input_channels_last
            ? 32 / real(s_.lanes) * std::min(1.0, real(p_.group_inputs * p_.groups * s_.cells.step[2]) * size / 128)
        : p_.convolves && !s_.mixes_groups ? real(s_.cells.step[2])
                                           : real(s_.lanes * s_.cells.step[2]);
    if (!p_.convolves) {
      shared_ += values_ / vector / 32 * std::max({lines, vector * size / 4, 1.0});
      epilogue_ += values_ * (2 / vector + p_.prologue_cost) / kInstructionsPerCycle;
      loads_ = jobs_ * kPlainLatency * 2;
      // Such a kernel is bound by the loads in flight, which pause at each barrier, job and row.
      bytes_ *= 1 + (s_.staging.channels > 0 ? 0.15 : 0) + (s_.jobs() > 1 ? 0.05 : 0) +
                0.001 * real(s_.rows * s_.accumulators()) / 2;
      if (p_.input_channels_last && real(s_.lanes) * vector * size < kSectorBytes) bytes_ *= 1.3;
      return;
    }
    double offsets = 1;
    double taps = 1;
    for (size_t i = 0; i < 3; ++i) {
      const ir::ConvAxis& axis = p_.axes[i];
      const double taps_of_phase = real(axis.kernel) / real(axis.up);
      offsets *= std::min(real(s_.cells.last_offset[i] - s_.cells.first_offset[i] + 1),
                          taps_of_phase * real(s_.cells.pass[i]));
      taps *= taps_of_phase;
    }
    const double products = values_ * taps * real(p_.group_inputs);
    const double inputs =
        jobs_ * threads * offsets * real(s_.rows * p_.group_inputs * (s_.mixes_groups ? s_.columns() : 1));
    const double weights = products / real(s_.rows);
    const double weight_vector = real(std::min<int64_t>(4, s_.columns() & -s_.columns()));
    const double tests =
        jobs_ * threads * offsets *
        (real(s_.rows) * 8 + (unrolls_taps(p_, s_) ? 0 : 30 + real(volume(s_.cells.pass) * p_.group_inputs) * 4));
    multiplies_ = (products + inputs * (2 + p_.prologue_cost) + weights / weight_vector + tests) /
                  kInstructionsPerCycle / kFmaIssueRate;
    shared_ += inputs / vector / 32 * std::max(lines, 1.0) + weights / 32 * std::max(0.5, 1 / weight_vector);
    loads_ = jobs_ * kPlainLatency * (1 + inputs / jobs_ / threads / 64);
  }

  const TileProblem& p_;
  const TileSchedule& s_;
  const Target& target_;
  /// `values_` counts a tile's outputs, idle ones too.
  double cells_, tiles_, jobs_, values_, bytes_;
  double multiplies_ = 0, epilogue_ = 0, stalls_ = 0, sheltered_ = 0, exposed_ = 0, loads_ = 0, shared_ = 0,
         startup_ = 0;
};

}  // namespace

std::string Estimate::text() const {
  const auto ms = [](double seconds) { return fixed_text(seconds * 1e3, 3); };
  return str(ms(total), " ms (multiplies ", ms(multiplies), ", epilogue ", ms(epilogue), ", loads ", ms(loads),
             ", shared memory ", ms(shared_memory), ", DRAM ", ms(memory), ")");
}

Estimate estimate(const TileProblem& problem, const TileSchedule& schedule, const Target& target) {
  return Model(problem, schedule, target).run();
}

double cudnn_seconds(const TileProblem& problem, const Target& target) {
  const double size = real(static_cast<int64_t>(size_of(problem.dtype)));
  const double input = real((problem.batch * problem.input[0] * problem.input[1] * problem.input[2]).hint() *
                            problem.groups * problem.group_inputs) *
                       size;
  const double output = problem.output_elements() * size;
  const bool tensor_cores = problem.allows_tensor_cores && problem.group_inputs >= 8;
  const double rate = tensor_cores ? target.tensor_rate * 4 / size * 0.6 : kInstructionsPerCycle * 0.45;
  const double padding = tensor_cores ? real(round_up(problem.group_outputs, 64)) / real(problem.group_outputs) : 1;
  const double multiplies = problem.multiplies() * padding / rate / target.multiprocessors / target.cycles_per_second;
  const bool copies_input = !problem.input_channels_last || problem.prologue_cost > 0;
  const double around = problem.bytes + output + (copies_input ? input : -input);
  const double weights = real(problem.group_inputs * problem.channels() * problem.axes[0].kernel *
                              problem.axes[1].kernel * problem.axes[2].kernel) *
                         size;
  return soft_maximum({multiplies, (1.6 * (input + output) + 5 * weights) / target.memory_bytes_per_second}) +
         around / target.memory_bytes_per_second + (copies_input ? 5 : 4) * kLaunchSeconds;
}

}  // namespace upfuse::compiler
