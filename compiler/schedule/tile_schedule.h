#pragma once

// One way to run a TileProblem: the choices, and the sizes that follow from them.

#include <functional>

#include "compiler/schedule/tiles.h"
#include "compiler/target.h"

namespace upfuse::compiler {

enum class Engine { Wgmma, Mma, Fma, Load };

/// How the main output leaves: see device/staged_store.cuh.
struct Staging {
  /// 0 where it is stored straight from the registers.
  int64_t channels = 0;
  int64_t runs = 0, row_length = 0, period = 1, strips = 0, edge_strips = 0;
  bool aligned = false;
  /// For each worker: warps that copy the buffers out, or 0 if it does so itself.
  int64_t copiers = 0;
  int64_t buffers = 0, buffer_bytes = 0;

  [[nodiscard]] int64_t bytes() const { return buffers * buffer_bytes; }
};

/// In a tensor-core kernel, shared memory starts with the barriers of the rings, and then these.
constexpr int64_t kStagingBarriersAt = 768, kZeroAt = 896, kResidentBarrierAt = 904, kBarrierBytes = 1024;

/// How a tensor-core kernel is fed: see device/feeders.cuh.
struct Feeding {
  enum Weights { Resident, Bulk, Async };
  Weights weights = Resident;
  int64_t warps = 0, loader_warps = 0;
  /// 16-byte units of input channels in a chunk.
  int64_t chunk_units = 0, chunks = 0;
  /// The patch is loaded once for all jobs of a tile.
  bool keeps_patch = false;
  int64_t patch_pitch = 0, patch_slots = 0;
  /// `stage_slots` is the most phase slots of weights in a stage.
  int64_t weight_slots = 0, stage_slots = 0, stage_bytes = 0;
  /// A loader takes `load_chunks` chunks together, `load_batch` units at a time, and a patch in `batches` such steps.
  int64_t load_chunks = 0, load_batch = 0, batches = 0;
  /// From about 1 on, a loader's loop is so long or has so many rows that it spills.
  double crowding = 0;
  /// 0 where warps keep the registers that they start with.
  int64_t worker_registers = 0, feeder_registers = 0;
  int64_t weights_at = 0, patches_at = 0;
};

struct TileSchedule {
  Engine engine = Engine::Load;
  Cells cells;
  std::shared_ptr<const PassTable> passes;
  std::shared_ptr<const Tiles> tiles;

  /// `warps` is for each worker, `rows` is cells for each thread, `lanes` is threads for each cell.
  int64_t workers = 1, warps = 8, rows = 2, lanes = 4;
  int64_t blocks_per_sm = 1;
  int64_t tile_channels = 0, channel_run = 1;
  /// A tile of channels may hold several groups.
  bool mixes_groups = false;
  int64_t channel_tiles = 0, slices = 1;
  Staging staging;
  Feeding feeding;
  /// A worker's share of the memory in which its warps reduce over pixels. It follows the staging buffers.
  int64_t scratch_bytes = 0;
  int64_t staging_at = 0, shared_bytes = 0;
  double seconds = 0;

  [[nodiscard]] bool uses_tensor_cores() const { return engine == Engine::Wgmma || engine == Engine::Mma; }
  [[nodiscard]] int64_t threads() const { return (workers * warps + feeding.warps) * 32; }
  [[nodiscard]] int64_t columns() const { return tile_channels / lanes; }
  [[nodiscard]] int64_t accumulators() const { return rows * volume(cells.pass) * columns(); }
  /// The shared memory of all epilogues.
  [[nodiscard]] int64_t epilogue_bytes() const { return workers * (staging.bytes() + scratch_bytes); }
  /// What a worker's thread has beside its accumulators.
  [[nodiscard]] int64_t spare_registers() const {
    return std::max(feeding.worker_registers, launch_registers()) - accumulators();
  }
  /// Of one tile, in one slice.
  [[nodiscard]] int64_t jobs() const { return channel_tiles * cells.passes() / slices; }
  /// The most registers that a thread can start with.
  [[nodiscard]] int64_t launch_registers() const;
  /// The most columns of a wgmma instruction: ptxas wants each to fit the registers that a thread starts with.
  [[nodiscard]] int64_t widest_product() const { return std::min<int64_t>(256, (launch_registers() - 32) * 2); }
  [[nodiscard]] Size blocks(const Target& target) const;
  /// The choices as words, for the plan and for `--schedule`.
  [[nodiscard]] std::string text() const;
  /// The first of those words, which are settled with the tiles.
  [[nodiscard]] std::string outline() const;
};

/// True when each word of `wanted` is a word of `text`.
bool matches(const std::string& text, const std::string& wanted);

/// Vector accesses along w at this level can be this long.
int64_t vector_along_w(const TileProblem& problem, const Cells& cells, const Level& level);

/// The FMA kernel's loops over the taps are short enough to unroll, and are the same in every job.
bool unrolls_taps(const TileProblem& problem, const TileSchedule& schedule);

/// The arithmetic for a staged store is worth spreading out between its copies.
bool paces_stores(const TileProblem& problem, const TileSchedule& schedule);

/// Offers every schedule that fits the target, with its estimated time. Given the text of one, it may
/// pass over the others.
void for_each_schedule(const TileProblem& problem, const Target& target,
                       const std::function<void(const TileSchedule&)>& offer, std::string_view only = {});

// The parts of for_each_schedule. Each completes `schedule` in every way that it can, and calls `next` on each.
using NextChoice = std::function<void()>;
void choose_staging(const TileProblem& problem, TileSchedule& schedule, const NextChoice& next);
void choose_feeding(const TileProblem& problem, const Target& target, TileSchedule& schedule, const NextChoice& next);

/// What device/spatial_reductions.cuh needs for one worker.
int64_t scratch_bytes(const TileProblem& problem, const TileSchedule& schedule);

/// The products of a routine, dealt into stages: for each stage, the end of its products.
std::vector<size_t> stage_ends(const std::vector<Product>& routine, int64_t stage_slots);

}  // namespace upfuse::compiler
