#include "compiler/kernels/parts/tiling/tiling_search.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace upfuse::compiler {
namespace {

constexpr int64_t kMaxAccumulators = 128;
constexpr int64_t kMaxJobSplits = 4096;

bool is_last(const TileStore& store) { return store.layout == Layout::ChannelsLast; }

int64_t longest_run(const TileProblem& problem, const Tiling& t, int64_t span) {
  // Long runs serve channels-last tensors. Short ones let a few channels be staged at a time.
  const bool reads_runs = problem.input_channels_last && (!problem.convolves || t.mixes_groups);
  const bool wants_long = reads_runs || t.lanes == 1 || llvm::any_of(problem.stores, is_last);
  int64_t run = wants_long ? 16 / problem.result_bytes() : 2;
  int64_t multiple = std::gcd(t.columns(), span);
  for (const TileStore& store : problem.stores) {
    if (is_last(store) && !store.level.reduced)
      multiple = std::gcd(multiple, std::gcd(store.first_channel, store.all_channels));
  }
  while (multiple % run != 0) run /= 2;
  return run;
}

void choose_plain_block(const TileProblem& problem, Tiling& t, NextChoice next) {
  const bool reduces_rows = !problem.row_reductions.empty();
  for (const auto& [warps, lanes] : {std::pair{4, 1}, {4, 4}, {8, 4}, {16, 4}, {4, 16}, {4, 32}}) {
    // Many lanes serve neighbouring groups, whose inputs lie side by side.
    const bool is_wide = lanes > 4;
    if (is_wide && (!problem.convolves || !problem.input_channels_last || problem.channels() < lanes)) continue;
    // A loading kernel has a channels-last side, where a lone lane would use half of each sector at a time.
    if (problem.convolves ? warps > (reduces_rows ? 8 : 4) : lanes == 1 && problem.channels() >= 8) continue;
    if (lanes != 4 && reduces_rows) continue;
    t.warps = warps;
    t.lanes = lanes;
    for (t.thread_cells = lanes == 4 ? 2 : 1; t.thread_cells <= (is_wide ? 2 : 8); t.thread_cells *= 2) {
      for (const bool mixes : {false, true}) {
        t.mixes_groups = mixes;
        if (mixes ? problem.groups > 1 && problem.group_outputs < 4 : !is_wide) next();
      }
    }
  }
}

/// Where all is unrolled, ptxas keeps each weight for the later lines of inputs that meet its tap.
int64_t kept_weights(const TileProblem& problem, const Tiling& t) {
  const int64_t lines = std::min(t.cells.job_phases[1] / problem.axes[1].up, problem.axes[1].kernel);
  const int64_t count = lines * problem.axes[2].kernel * problem.axes[1].up * t.columns() * problem.group_inputs;
  return problem.convolves && lines > 1 && problem.group_inputs <= 4 ? count : 0;
}

}  // namespace

void choose_cells(const TileProblem& problem, Tiling& tiling, NextChoice next) {
  for (const Cells& cells : cell_choices(problem, !tiling.is_persistent())) {
    // Winograd's products are combined within a job.
    if (problem.winograd_axis >= 0 &&
        (cells.job_phases != cells.cell || volume(cells.cell) != problem.winograd_outputs()))
      continue;
    tiling.cells = cells;
    if (problem.row_reductions.empty() || cells.job_phases[2] == cells.cell[2]) next();
  }
}

void choose_channels(const TileProblem& problem, Tiling& t, int64_t unit, NextChoice next) {
  const int64_t span = t.mixes_groups ? problem.channels() : problem.group_outputs;
  const auto channels_in = [&](int64_t sums) { return sums / (t.thread_cells * volume(t.cells.job_phases)) * t.lanes; };
  const int64_t most = channels_in(kMaxAccumulators);
  std::set<int64_t> widths;
  const auto add_width = [&](int64_t limit) {
    const int64_t width = round_up(ceil_div(span, ceil_div(span, limit / unit * unit)), unit);
    if (width >= span || !problem.reduces_channels) widths.insert(width);
  };
  for (int64_t limit = most; limit >= unit && std::ssize(widths) < 3; limit /= 2) add_width(limit);
  // Winograd's products use each weight less often, so they need all the sums that there is room for.
  if (problem.winograd_axis >= 0) add_width(channels_in(kMaxAccumulators * 3 / 2));
  // Idle channels can be cheaper than stores of half a sector.
  const int64_t sector = kSectorBytes / problem.result_bytes();
  if (t.is_persistent() && llvm::any_of(problem.stores, is_last) && span > sector && round_up(span, sector) <= most)
    widths.insert(round_up(span, sector));
  for (const int64_t width : widths) {
    t.tile_channels = width;
    t.channel_tiles = ceil_div(span, width) * (problem.channels() / span);
    t.channel_run = longest_run(problem, t, span);
    next();
  }
}

void TileChooser::choose(const TileProblem& problem, Tiling& t, TileShape shape, const TapOffsets* offsets,
                         NextChoice next) {
  int64_t fewest = 0;
  for (const bool span : {false, true}) {
    if (span && problem.separates_frames) continue;
    shape.span_planes = span;
    const auto [place, is_new] = known_.try_emplace(shape);
    if (is_new) place->second = make_tiles(problem, t.cells, offsets, shape);
    t.tiles = place->second;
    // Running on into the next plane pays only where it saves tiles.
    if (!t.tiles || (span && t.tiles->count.hint() * 50 > fewest * 49)) continue;
    fewest = t.tiles->count.hint();
    t.scratch_bytes = scratch_bytes(problem, t);
    next();
  }
}

void choose_job_splits(const TileProblem& problem, const Target& target, Tiling& t, NextChoice next) {
  const int64_t phase_groups = t.cells.phase_groups();
  const int64_t jobs = t.channel_tiles * phase_groups;
  const int64_t blocks = ceil_div(t.tiles->count.hint(), t.teams());
  // A loading kernel loses nothing by it.
  const int64_t wanted = problem.convolves ? target.multiprocessors * t.blocks_per_sm * 4 : blocks * jobs + 1;
  int64_t previous = 0;
  for (t.job_splits = 1; t.job_splits <= std::min({jobs, wanted, kMaxJobSplits}) && previous * blocks < wanted;
       ++t.job_splits) {
    const bool even = jobs % t.job_splits == 0 && (t.jobs() % phase_groups == 0 || phase_groups % t.jobs() == 0);
    if (!even || (t.job_splits < previous * 2 && t.job_splits != jobs)) continue;
    previous = t.job_splits;
    t.staging = {};
    t.shared_bytes = t.epilogue_bytes();
    next();
  }
}

bool unrolls_taps(const TileProblem& problem, const Tiling& tiling) {
  constexpr double kMaxUnrolledProducts = 4096, kMaxOffsets = 256;
  constexpr int64_t kMaxKeptWeights = 80;
  const Cells& cells = tiling.cells;
  double offsets = 1;
  for (size_t i = 0; i < 3; ++i) offsets *= static_cast<double>(cells.last_offset[i] - cells.first_offset[i] + 1);
  const double per_value = problem.multiplies() / problem.output_elements() / static_cast<double>(problem.group_inputs);
  const int64_t channels_unrolled = problem.group_inputs <= 4 ? problem.group_inputs : 2;
  return cells.phase_groups() == 1 && offsets <= kMaxOffsets && kept_weights(problem, tiling) <= kMaxKeptWeights &&
         per_value * static_cast<double>(tiling.accumulators() * channels_unrolled) <= kMaxUnrolledProducts;
}

void choose_plain_tiling(const TileProblem& problem, const Target& target, Tiling& t, NextChoice next) {
  choose_cells(problem, t, [&] {
    TileChooser tiles;
    choose_plain_block(problem, t, [&] {
      choose_channels(problem, t, t.lanes, [&] {
        const int64_t inputs = problem.convolves
                                   ? std::min<int64_t>(48, t.thread_cells * (t.mixes_groups ? t.columns() : 1) *
                                                               (t.cells.last_offset[2] - t.cells.first_offset[2] + 1))
                                   : 0;
        const int64_t weights = unrolls_taps(problem, t) ? kept_weights(problem, t) : 0;
        const int64_t registers =
            round_up(t.accumulators() * 5 / 4 + (weights + inputs) * 3 / 2 + (problem.convolves ? 72 : 40), 8);
        t.blocks_per_sm = std::min<int64_t>(8, 2048 / t.warps / registers);
        if (t.blocks_per_sm == 0 || registers > 256) return;
        tiles.choose(problem, t, {RowMode::Padded, t.tile_cells(), false, 1}, nullptr,
                     [&] { choose_job_splits(problem, target, t, next); });
      });
    });
  });
}

}  // namespace upfuse::compiler
