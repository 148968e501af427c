#include "compiler/tiles/tile_cost.h"

#include <algorithm>
#include <cmath>

#include "compiler/kernels/family.h"
#include "ir/text.h"

namespace upfuse::compiler {

using namespace cost;

double soft_maximum(std::initializer_list<double> terms) {
  double sum = 0;
  for (const double term : terms) sum += std::pow(term, kSoftness);
  return std::pow(sum, 1 / kSoftness);
}

std::string Estimate::text() const {
  const auto ms = [](double seconds) { return fixed_text(seconds * 1e3, 3); };
  return str(ms(total), " ms (multiplies ", ms(multiplies), ", epilogue ", ms(epilogue), ", loads ", ms(loads),
             ", shared memory ", ms(shared_memory), ", DRAM ", ms(memory), ")");
}

TileCost::TileCost(const TileProblem& problem, const Tiling& tiling, const Target& target)
    : cells(real(tiling.tiles->size)),
      tiles(real(tiling.tiles->count.hint())),
      jobs(real(tiling.channel_tiles * tiling.cells.passes())),
      values(cells * real(volume(tiling.cells.cell) * tiling.channel_tiles * tiling.tile_channels)),
      bytes(problem.bytes),
      p_(problem),
      s_(tiling),
      target_(target) {
  const double blocks = real(s_.blocks(s_.tiles->count.hint(), target_).hint());
  tiles_of_block_ = std::ceil(tiles * real(s_.slices) / blocks / real(s_.workers)) * real(s_.workers);
  blocks_of_sm_ = std::ceil(blocks / target_.multiprocessors);
  seconds_per_cycle_ = blocks_of_sm_ * tiles_of_block_ / real(s_.slices) / target_.cycles_per_second;
}

Estimate TileCost::estimate(const Overlap& overlap) const {
  const double scale = seconds_per_cycle_;
  const int64_t resident = std::min(s_.blocks_per_sm, (target_.shared_bytes + 1024) / (s_.shared_bytes + 1024));
  const double together = std::min(blocks_of_sm_, real(resident));
  Estimate e{multiplies * scale, epilogue * scale, loads * scale / (together * real(s_.workers)), shared * scale,
             bytes / target_.memory_bytes_per_second};
  const double agents = together * (1 + overlap.independence * real(s_.workers - 1));
  const double hidden = overlap.is_asynchronous
                            ? (together > 1 ? kBlockOverlap : kWgmmaOverlap) * (1 - 1 / (agents * agents))
                            : 1 - 1 / agents;
  const double warps = together * real(s_.workers * s_.warps);
  if (warps < 8) e.multiplies *= overlap.lone_warp_penalty;
  const double compute = (e.multiplies + e.epilogue - hidden * std::min(e.multiplies, e.epilogue - exposed_ * scale)) *
                         (1 + (s_.is_persistent() ? kFewWarpsPenalty : kPlainWarpsPenalty) / warps);
  // Loads wait behind the stores.
  e.loads *= 1 + kCrowdedLatency * e.memory / std::max({compute, e.loads, e.memory});
  const double ramp = (compute + e.loads) / (blocks_of_sm_ * tiles_of_block_ * real(s_.jobs())) *
                      (s_.is_persistent() ? kRamp : kPlainTail * together);
  e.total = soft_maximum({compute, e.loads, e.shared_memory, e.memory}) + ramp + startup + kLaunchSeconds;
  return e;
}

double TileCost::least_seconds() const {
  const double agents = std::min(blocks_of_sm_, real(s_.blocks_per_sm)) * real(s_.workers);
  const double compute = multiplies + epilogue - (1 - 1 / agents) * std::min(multiplies, epilogue);
  return soft_maximum(
             {compute * seconds_per_cycle_, shared * seconds_per_cycle_, bytes / target_.memory_bytes_per_second}) +
         kLaunchSeconds;
}

double TileCost::lines_per_load() const {
  const double size = real(static_cast<int64_t>(size_of(p_.dtype)));
  if (p_.input_channels_last)
    return 32 / real(s_.lanes) * std::min(1.0, real(p_.group_inputs * p_.groups * s_.cells.step[2]) * size / 128);
  return real((p_.convolves && !s_.mixes_groups ? 1 : s_.lanes) * s_.cells.step[2]);
}

/// How many values a level has for each of the convolution's.
double TileCost::share_of(const Level& level) const {
  return 1 / real(volume(level.pool) * (level.reduced ? p_.channels() : 1) *
                  (level.narrowed ? p_.output[2].hint() / level.pool[2] : 1));
}

double TileCost::count_spatial_reductions() {
  const double threads = jobs * real(s_.warps * 32);
  double instructions = 0;
  for (const TileGather& gather : p_.gathers) {
    const double weight = gather.reducer == ir::Reducer::Moments || gather.reducer == ir::Reducer::ExpSum ? 3 : 1;
    const double states = gather.level.reduced ? 1 : real(s_.columns());
    instructions += (values * share_of(gather.level) + threads * (states + 8) * kGatherInstructions) * weight;
    stalls_ += jobs * kMeetingCycles;
  }
  for (const Level& level : p_.row_reductions) {
    const double states = values / real(volume(level.pool) * 2 * (s_.cells.pass[2] / level.pool[2]));
    instructions += states * (10 + real(s_.tiles->pitch.hint()) / 12);
    stalls_ += jobs * kMeetingCycles;
  }
  return instructions;
}

void TileCost::count_epilogue() {
  double instructions =
      values * (p_.epilogue_cost + 1) + jobs * real(s_.warps * 32) * kRowInstructions * real(s_.rows + 1);
  instructions += count_spatial_reductions();
  double port = 0;
  for (const TileStore& store : p_.stores) {
    const double share = share_of(store.level);
    const double size = real(static_cast<int64_t>(size_of(store.dtype)));
    const bool staged = &store == &p_.stores.front() && s_.staging.channels > 0;
    instructions += staged ? count_staged(store, values * share, size) : count_direct(store, values * share, size);
    port += p_.output_elements() / tiles * share * size / kStoreBytesPerCycle;
  }
  // The barriers of a staged store keep half as many loads in flight.
  const double operand_bytes = p_.epilogue_bytes / tiles / real(s_.warps * 32) * (s_.staging.channels > 0 ? 2 : 1);
  const double arithmetic = instructions / kInstructionsPerCycle / kEpilogueIssueRate;
  epilogue = operand_bytes * kOperandCycles * (1 + kOperandRowPenalty * real(s_.rows)) +
             soft_maximum({arithmetic, port * (1 - sheltered_) + stalls_});
  if (!p_.stores_planes()) exposed_ = std::min(epilogue, port * kExposedStoreShare);
  if (s_.staging.channels == 0) epilogue += (1 - kDirectStoreOverlap) * std::min(arithmetic, port);
}

double TileCost::count_direct(const TileStore& store, double stored, double size) {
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
  const double real_bytes = stored * size * p_.output_elements() / values;
  const bool split_sectors = std::fmod(run, kSectorBytes) != 0 && !(along_channels && s_.channel_tiles == 1);
  if (!aligned || split_sectors) bytes += real_bytes / std::max(run, real(kSectorBytes)) * kOpenSeamBytes;
  if (along_channels && s_.channel_tiles > 1) bytes += real_bytes / run * kTilePieceBytes / 2;
  bytes += real_bytes * kWarpPieceBytes / std::max(piece, real(kSectorBytes));
  stalls_ += stored * size / kStoreBytesPerCycle * std::max(0.0, kSectorBytes / piece - 1) / 2;
  shared += stored * size / kSharedBytesPerCycle * kDirectStoreCycles;
  return stored / vector * (size == 2 ? 1 + vector / 2 : 1.2);
}

double TileCost::count_staged(const TileStore& store, double stored, double size) {
  const Staging& staging = s_.staging;
  const double threads = real(s_.warps * 32);
  const double channels = real(staging.channels);
  const int64_t height = s_.cells.cell[1] / store.level.pool[1];
  const double lines = s_.cells.pass[1] == s_.cells.cell[1] ? real(height) : 1;
  const double rounds = stored / (cells * lines * real(s_.cells.cell[2] / store.level.pool[2] * s_.tile_channels));
  const double flushes = rounds * real(s_.tile_channels / staging.channels);
  const double pitch = real(s_.tiles->pitch.hint());
  const bool within_rows = s_.tiles->pitch.is_multiple_of(s_.tiles->size);
  const double runs = lines == real(height) ? (pitch > cells ? lines + (lines - 1) * cells / pitch : 2 * lines - 1)
                                            : cells / pitch + (within_rows ? 0 : 1);
  const double vector = staging.aligned ? std::min(16 / size, real(vector_along_w(p_, s_.cells, store.level))) : 1;
  const double strips = real(staging.strips + staging.edge_strips);
  shared += stored * std::max(size * vector, staging.aligned ? 4.0 : 8.0) / vector / kSharedBytesPerCycle +
            stored * size / kSharedBytesPerCycle * kStagedStoreCycles +
            flushes * channels * real(staging.edge_strips) * 8;
  stalls_ += flushes * kFlushCycles * (staging.copiers > 0 ? 0.2 : 1) + rounds * kRoundCycles;
  // Between the lines of one tile, the halves of a seam come a whole job apart.
  const double seam = staging.aligned ? 0 : lines == real(height) ? kSeamBytes : kOpenSeamBytes;
  bytes += tiles * flushes * channels * std::max(runs, 1.0) * (seam + kTilePieceBytes);
  if (staging.copiers > 0) sheltered_ = kCopierOverlap * std::min(1.0, 0.5 + real(staging.buffers) * jobs / flushes);
  const double copying = staging.copiers > 0 ? 0.3 : 1;
  return stored / vector * (size == 2 ? 1 + std::max(1.0, vector / 2) : 1) +
         copying * flushes * channels * strips * 32 * 4 +
         rounds * threads *
             (60 + real(staging.runs) * (15 + copying * 4 * strips * real(ceil_div(staging.period, s_.warps))));
}

}  // namespace upfuse::compiler
