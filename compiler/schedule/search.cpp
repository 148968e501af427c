// Lists the schedules of a tile kernel. Nothing here ranks them: that is the cost model's job.

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/schedule/cost_model.h"

namespace upfuse::compiler {
namespace {

constexpr int64_t kMaxAccumulators = 128;
constexpr int64_t kMaxSlices = 4096;

struct BlockShape {
  int64_t workers, warps, feeder_warps, blocks_per_sm;
};

constexpr std::array<BlockShape, 7> kTensorCoreBlocks{
    {{2, 4, 4, 1}, {2, 4, 8, 1}, {1, 8, 4, 1}, {1, 8, 8, 1}, {1, 4, 4, 2}, {3, 4, 8, 1}, {1, 4, 4, 1}}};

class Search {
 public:
  Search(const TileProblem& problem, const Target& target, const std::function<void(const TileSchedule&)>& offer,
         std::string_view only)
      : problem_(problem), target_(target), offer_(offer), only_(only) {}

  void run() {
    for (const Cells& cells : cell_choices(problem_)) {
      if (reduces_rows() && cells.pass[2] != cells.cell[2]) continue;
      s_ = {};
      s_.cells = cells;
      tiles_.clear();
      choose_plain_block();
      if (!problem_.convolves || !problem_.allows_tensor_cores) continue;
      tiles_.clear();
      tables_.clear();
      choose_tensor_core_block();
    }
  }

 private:
  [[nodiscard]] bool reduces_rows() const { return !problem_.row_reductions.empty(); }

  void choose_plain_block() {
    s_.engine = problem_.convolves ? Engine::Fma : Engine::Load;
    for (const auto& [warps, lanes] : {std::pair{4, 1}, {4, 4}, {8, 4}, {16, 4}}) {
      // A loading kernel has a channels-last side, where a lone lane would use half of each sector at a time.
      if (problem_.convolves ? warps > (reduces_rows() ? 8 : 4) : lanes == 1 && problem_.channels() >= 8) continue;
      if (lanes == 1 && reduces_rows()) continue;
      s_.warps = warps;
      for (const int64_t rows : {1, 2, 4, 8}) {
        if (lanes == 4 && rows == 1) continue;
        s_.lanes = lanes;
        s_.rows = rows;
        for (const bool mixes : {false, true}) {
          s_.mixes_groups = mixes;
          if (!mixes || (problem_.groups > 1 && problem_.group_outputs < 4)) choose_channels(lanes);
        }
      }
    }
  }

  void choose_tensor_core_block() {
    s_.lanes = 4;
    s_.mixes_groups = false;
    for (const Engine engine : {Engine::Wgmma, Engine::Mma}) {
      if (engine == Engine::Wgmma && !target_.has_wgmma()) continue;
      s_.engine = engine;
      for (const BlockShape& block : kTensorCoreBlocks) {
        s_.workers = block.workers;
        s_.warps = block.warps;
        s_.feeding.warps = block.feeder_warps;
        s_.blocks_per_sm = block.blocks_per_sm;
        for (s_.rows = 2; s_.rows <= 8; s_.rows *= 2) choose_channels(8);
      }
    }
  }

  /// Cuts the channels evenly, into the widest tiles that the registers hold and into narrower ones.
  void choose_channels(int64_t unit) {
    const int64_t span = s_.mixes_groups ? problem_.channels() : problem_.group_outputs;
    const int64_t most = kMaxAccumulators / (s_.rows * volume(s_.cells.pass)) * s_.lanes;
    std::set<int64_t> widths;
    for (int64_t limit = most; limit >= unit && std::ssize(widths) < 3; limit /= 2) {
      const int64_t width = round_up(ceil_div(span, ceil_div(span, limit / unit * unit)), unit);
      if (width >= span || !problem_.reduces_channels) widths.insert(width);
    }
    for (const int64_t width : widths) {
      s_.tile_channels = width;
      s_.channel_tiles = ceil_div(span, width) * (problem_.channels() / span);
      if (!s_.uses_tensor_cores())
        s_.blocks_per_sm = std::min<int64_t>(
            8, 2048 / s_.warps / round_up(s_.accumulators() * 5 / 4 + (problem_.convolves ? 56 : 40), 8));
      if (s_.blocks_per_sm == 0) continue;
      if (s_.uses_tensor_cores() && !find_passes()) continue;
      s_.channel_run = longest_run(span);
      choose_tiles();
    }
  }

  bool find_passes() {
    const int64_t widest = s_.engine == Engine::Wgmma ? s_.widest_product() : kMaxCellValues;
    const int64_t most_slots = std::min(widest / s_.tile_channels, volume(s_.cells.pass));
    if (most_slots == 0) return false;
    if (!tables_.contains(most_slots)) tables_[most_slots] = make_pass_table(problem_, s_.cells, most_slots);
    s_.passes = tables_.at(most_slots);
    return s_.passes != nullptr;
  }

  [[nodiscard]] int64_t longest_run(int64_t span) const {
    // Long runs serve channels-last tensors. Short ones let a few channels be staged at a time.
    const auto is_last = [](const TileStore& store) { return store.layout == Layout::ChannelsLast; };
    const bool reads_runs = problem_.input_channels_last && (!problem_.convolves || s_.mixes_groups);
    const bool wants_long =
        reads_runs || s_.lanes == 1 || std::any_of(problem_.stores.begin(), problem_.stores.end(), is_last);
    int64_t run = wants_long ? 16 / static_cast<int64_t>(size_of(problem_.dtype)) : 2;
    int64_t multiple = std::gcd(s_.columns(), span);
    for (const TileStore& store : problem_.stores) {
      if (is_last(store) && !store.level.reduced)
        multiple = std::gcd(multiple, std::gcd(store.first_channel, store.all_channels));
    }
    while (multiple % run != 0) run /= 2;
    return run;
  }

  void choose_tiles() {
    const int64_t size = s_.warps * 32 / s_.lanes * s_.rows;
    for (const RowMode mode : {RowMode::Padded, RowMode::Aligned, RowMode::Whole, RowMode::Exact}) {
      if (mode != RowMode::Padded && !s_.uses_tensor_cores()) continue;
      choose_span({mode, size, false, 1});
      // Two-byte loads would leave half of each register idle while they are on their way.
      const bool pairs = s_.uses_tensor_cores() && problem_.dtype != DType::Float32 && !problem_.input_channels_last;
      if (pairs && s_.cells.step[2] == 1 && problem_.input[2].is_multiple_of(2)) choose_span({mode, size, false, 2});
    }
  }

  void choose_span(TileShape shape) {
    int64_t fewest = 0;
    for (const bool span : {false, true}) {
      shape.span_planes = span;
      const auto [place, is_new] = tiles_.try_emplace({shape.mode, shape.size, span, shape.pixel_vector});
      if (is_new) place->second = make_tiles(problem_, s_.cells, s_.passes.get(), shape);
      s_.tiles = place->second;
      // Running on into the next plane pays only where it saves tiles.
      if (!s_.tiles || (span && s_.tiles->count.hint() * 50 > fewest * 49)) continue;
      fewest = s_.tiles->count.hint();
      s_.scratch_bytes = scratch_bytes(problem_, s_);
      if (only_.empty() || only_.starts_with(s_.outline())) choose_slices();
    }
  }

  /// Jobs are dealt over more blocks when the tiles alone would leave multiprocessors idle.
  void choose_slices() {
    const int64_t passes = s_.cells.passes();
    const int64_t jobs = s_.channel_tiles * passes;
    const int64_t blocks = ceil_div(s_.tiles->count.hint(), s_.workers);
    // A loading kernel loses nothing by it.
    const int64_t wanted = problem_.convolves ? target_.multiprocessors * s_.blocks_per_sm * 4 : blocks * jobs + 1;
    int64_t previous = 0;
    for (s_.slices = 1; s_.slices <= std::min({jobs, wanted, kMaxSlices}) && previous * blocks < wanted; ++s_.slices) {
      const bool even = jobs % s_.slices == 0 && (s_.jobs() % passes == 0 || passes % s_.jobs() == 0);
      if (!even || (s_.slices < previous * 2 && s_.slices != jobs)) continue;
      previous = s_.slices;
      choose_staging(problem_, s_, [&] {
        s_.shared_bytes = s_.epilogue_bytes();
        if (s_.uses_tensor_cores()) {
          choose_feeding(problem_, target_, s_, [&] { finish(); });
        } else if (s_.shared_bytes <= target_.shared_bytes) {
          finish();
        }
      });
    }
  }

  void finish() {
    s_.seconds = estimate(problem_, s_, target_).total;
    offer_(s_);
  }

  const TileProblem& problem_;
  const Target& target_;
  const std::function<void(const TileSchedule&)>& offer_;
  std::string_view only_;
  TileSchedule s_;
  std::map<std::tuple<RowMode, int64_t, bool, int64_t>, std::shared_ptr<const Tiles>> tiles_;
  std::map<int64_t, std::shared_ptr<const PassTable>> tables_;
};

}  // namespace

void for_each_schedule(const TileProblem& problem, const Target& target,
                       const std::function<void(const TileSchedule&)>& offer, std::string_view only) {
  Search(problem, target, offer, only).run();
}

}  // namespace upfuse::compiler
