#pragma once

// The geometry that all tile kernels share; docs/architecture.md explains it.
//
// The output is cut into cells of `K::cell` pixels, the phases. The cells of a plane are numbered row by row,
// `k.pitch()` to a row, and a tile is a stretch of them. A worker computes a tile in jobs: one job is `K::pass`
// phases of `K::tile_channels` channels. `K::lanes` threads share a cell's channels, and a thread has `K::rows` cells.

#include "memory.cuh"
#include "shared_places.cuh"
#include "spot.cuh"

namespace upfuse {

struct Cell {
  int n;
  Int3 place;
  bool live;
};

template <class K>
struct Tiling {
  using Index = typename K::Index;
  static constexpr int kThreads = K::warps * 32;
  static constexpr int kCells = kThreads / K::lanes * K::rows;
  static constexpr int kColumns = K::tile_channels / K::lanes;
  static constexpr int kPhases = K::pass.volume();
  static constexpr int kPasses = (K::cell / K::pass).volume();
  /// A tile of channels lies in one such span.
  static constexpr int kChannelSpan = K::mixes_groups ? K::groups * K::group_outputs : K::group_outputs;
  static constexpr int kTilesPerSpan = (kChannelSpan + K::tile_channels - 1) / K::tile_channels;
  /// Blocks are dealt into `K::slices` classes, each with its own share of every tile's jobs.
  static constexpr int kJobs = (K::mixes_groups ? 1 : K::groups) * kTilesPerSpan * kPasses / K::slices;

  static UPFUSE_INLINE int first_job() { return block_index() % K::slices * kJobs; }
  static UPFUSE_INLINE int group_of(int job) { return K::groups == 1 ? 0 : job / kPasses / kTilesPerSpan; }

  /// The cell `position` places into `tile`. Positions past the tile's end serve its halo.
  static UPFUSE_INLINE Cell locate(const K& k, Index tile, int position) {
    const Int3 cells = k.cells();
    // Where each sample has tiles of its own, its planes are counted from its first.
    const Index sample_tiles = ceil_div(cells.d * k.plane_cells(), kCells);
    const Index sample = K::pads_samples ? tile / sample_tiles : 0;
    const Index first = (tile - sample * sample_tiles) * kCells;
    const Index plane = (K::spans_planes ? first + position : first) / k.plane_cells();
    const Index start = first - plane * k.plane_cells();
    const Index row = (K::within_rows ? start : start + position) / k.pitch();
    return {int(K::pads_samples ? sample : plane / cells.d),
            {int(plane % cells.d), int(row), int(start + position - row * k.pitch())},
            K::pads_samples ? plane < cells.d && sample < k.batch() : plane < Index(k.batch()) * cells.d};
  }

  /// How far apart a worker's tiles are. Neighbouring tiles run at the same time, which DRAM needs: it is slow to
  /// write short pieces of many rows, and slower still with a 32-byte sector whose halves come far apart in time.
  static UPFUSE_INLINE Index tile_stride() { return Index(block_count() / K::slices) * K::workers; }

  /// The workers of a block make equally many calls of `body(tile)`, so the last may lie past the end.
  template <class Body>
  static UPFUSE_INLINE void for_each_tile(const K& k, int worker, const Body& body) {
#pragma unroll 1
    for (Index first = Index(block_index() / K::slices) * K::workers; first < k.tiles(); first += tile_stride()) {
      body(first + worker);
    }
  }
};

/// The conv's output after pools of `Pool` in all, with its channels or reduced over them, and the same for its width.
/// Vector accesses along w are `Vector` long.
template <Int3 Pool, bool Channels, bool Width, int Vector>
struct Level {
  static constexpr Int3 pool = Pool;
  static constexpr bool channels = Channels, width = Width;
  static constexpr int vector = Vector;
};

/// Where a store's channels lie among the `Channels` of its tensor, which may be a concatenation.
template <int Channels, int First>
struct Part {
  static constexpr int channels = Channels, first = First;
};

/// A thread's share of one value of level `L` in one job.
template <class K, class L>
struct Fragment {
  static constexpr int kPhases = (K::pass / L::pool).volume();
  static constexpr int kColumns = L::channels ? Tiling<K>::kColumns : 1;
  float values[K::rows][kPhases][kColumns];

  UPFUSE_INLINE float operator[](const Spot& at) const {
    if constexpr (L::channels) return values[at.row][at.phase][at.column] + at.zero;
    float value = values[at.row][at.phase][0];
#pragma unroll
    for (int i = 1; i < at.turns; ++i) value = at.turn == i ? values[at.row][at.phase + i][0] : value;
    return value;
  }

  /// Calls `body(row, phase, column)` for each, unrolled.
  template <class Body>
  static UPFUSE_INLINE void for_each(const Body& body) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
#pragma unroll
      for (int row = 0; row < K::rows; ++row) {
#pragma unroll
        for (int phase = 0; phase < kPhases; ++phase) body(row, phase, column);
      }
    }
  }
};

/// What a worker keeps from job to job.
struct Worker {
  int index, warp;
  /// Which buffer of staged_store.cuh is next, and whether they have all been used an odd number of times.
  int staging_buffer = 0;
  u32 staging_lap = 0;
};

/// One job, as one thread sees it.
template <class K>
struct Job {
  using T = Tiling<K>;
  using Index = typename K::Index;

  const K& k;
  Worker& worker;
  Index tile;
  /// Within the worker.
  u32 thread;
  int channel_tile, first_channel, end_channel, pass;
  Int3 first_phase;
  Cell cells[K::rows];

  UPFUSE_INLINE Job(const K& kernel, Worker& owner, Index tile_index, int job)
      : k(kernel), worker(owner), tile(tile_index), thread(opaque(thread_index()) % T::kThreads) {
    channel_tile = (T::kJobs * K::slices == T::kPasses ? opaque(0) : job / T::kPasses);
    const int span_start = K::mixes_groups ? 0 : T::group_of(job) * T::kChannelSpan;
    first_channel = span_start + (K::groups == 1 ? channel_tile : channel_tile % T::kTilesPerSpan) * K::tile_channels;
    end_channel = span_start + T::kChannelSpan;
    constexpr Int3 phases = K::pass, passes = K::cell / K::pass;
    pass = u32(job) % T::kPasses;
    first_phase = passes.point(pass) * phases;
#pragma unroll
    for (int row = 0; row < K::rows; ++row) cells[row] = T::locate(k, tile, position(row));
  }

  /// Which of the threads that share a cell this is.
  UPFUSE_INLINE int lane() const { return thread % K::lanes; }

  /// With four lanes this is the layout of a tensor core's result: 64 cells to four warps, two to a thread.
  UPFUSE_INLINE int position(int row) const {
    if constexpr (K::lanes == 1) return (thread / 32 * K::rows + row) * 32 + thread % 32;
    return thread / 128 * 32 * K::rows + thread / 32 % 4 * 16 + thread % 32 / 4 + (row / 2 * 64 + row % 2 * 8);
  }

  UPFUSE_INLINE void sync() const { sync_threads(K::workers == 1 ? 1 : 1 + worker.index, T::kThreads); }
  /// The worker's own shared memory for spatial_reductions.cuh.
  UPFUSE_INLINE u32 scratch() const {
    constexpr int kFirst = K::staging_at + K::workers * K::staging_buffers * K::staging_bytes;
    return shared_memory() + kFirst + worker.index * K::scratch_bytes;
  }

  /// A zero that is not known before the last barrier. Without it ptxas does all of an epilogue's arithmetic first, and
  /// none of it overlaps the stores.
  static UPFUSE_INLINE float late_zero() { return as_float(load_shared<4>(shared_memory() + kZeroAt).word[0]); }

  /// How far a thread's `column` lies from its first. Its channels come in runs of `K::channel_run`, which take
  /// turns among the lanes of a cell.
  static UPFUSE_INLINE int channel_distance(u32 column) {
    return column / K::channel_run * K::lanes * K::channel_run + column % K::channel_run;
  }
  UPFUSE_INLINE int channel(u32 column, int of_lane) const {
    return first_channel + of_lane * K::channel_run + channel_distance(column);
  }
  UPFUSE_INLINE bool has_channel(int column, int of_lane) const {
    return T::kChannelSpan % K::tile_channels == 0 || channel(column - column % K::channel_run, of_lane) < end_channel;
  }
  UPFUSE_INLINE bool has_channel(int column) const { return has_channel(column, lane()); }

  template <class L>
  UPFUSE_INLINE Int3 size() const {
    constexpr Int3 pool = L::pool;
    const Int3 pooled = k.output_size() / pool;
    return {pooled.d, pooled.h, L::width ? pooled.w : 1};
  }

  /// May lie outside the tensor.
  template <class L>
  UPFUSE_INLINE Int3 pixel(int row, int phase) const {
    constexpr Int3 pool = L::pool, cell = K::cell / L::pool, phases = K::pass / L::pool, origin = K::origin / L::pool;
    return cells[row].place * cell + first_phase / pool + (phases.point(phase) + origin);
  }

  template <class L>
  UPFUSE_INLINE bool has_pixel(int row, int phase) const {
    // A tile that keeps to one plane gets no epilogue unless it is live.
    return (!K::spans_planes || cells[row].live) & size<L>().holds(pixel<L>(row, phase));
  }

  /// Moved inside the tensor where it would lie outside, so that loading there is always safe.
  template <class L>
  UPFUSE_INLINE Spot spot(int row, int phase, int column) const {
    const Int3 p = pixel<L>(row, phase), limit = size<L>();
    const int c_lane = column % K::channel_run, w_lane = phase % L::vector;
    const int c = !L::channels ? 0 : has_channel(column) ? channel(column - c_lane, lane()) : first_channel;
    const int w = clip(pixel<L>(row, phase - w_lane).w, 0, limit.w - L::vector);
    const int c_step = L::channels && T::kChannelSpan % K::tile_channels == 0 ? channel_distance(column) : c_lane;
    const int n = cells[row].live ? cells[row].n : 0;
    return {n,
            c + c_lane,
            clip(p.d, 0, limit.d - 1),
            clip(p.h, 0, limit.h - 1),
            w + w_lane,
            c_step,
            c,
            c_lane,
            w,
            w_lane,
            row,
            phase,
            column};
  }
};

}  // namespace upfuse
