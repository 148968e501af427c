#pragma once

// Which tile and which job come next; docs/architecture.md has a picture.
//
// The output is cut into cells of `K::cell` pixels, the phases. The cells of a plane are numbered row by row,
// `k.pitch()` to a row, and a tile is a stretch of them, or else a box. A consumer computes a tile in jobs: one job is
// a phase group of `K::job_phases`, in `K::tile_channels` channels.

#include "box_tiles.cuh"

namespace upfuse {

template <class K>
concept Tiled = requires(const K& k) {
  declared(K::groups, K::group_inputs, K::group_outputs, k.batch(), k.input_size(), k.output_size());
  declared(K::cell, K::origin, K::step, K::job_phases, k.cells(), k.pitch(), k.plane_cells(), k.tiles());
  declared(K::spans_planes, K::pads_samples, K::within_rows, K::box_height, K::teams, K::job_splits, K::warps);
  declared(K::thread_cells, K::lanes, K::tile_channels, K::channel_run, K::mixes_groups);
  declared(K::staging_ring, K::scratch_at, K::scratch_bytes, K::store_warps, K::paces_stores, K::streams_output);
};

template <Tiled K>
struct Tiling {
  using Index = typename K::Index;
  static constexpr int kThreads = K::warps * 32;
  static constexpr int kCells = kThreads / K::lanes * K::thread_cells;
  static constexpr int kColumns = K::tile_channels / K::lanes;
  static constexpr int kPhases = K::job_phases.volume();
  static constexpr int kPhaseGroups = (K::cell / K::job_phases).volume();
  /// A tile of channels lies in one such span.
  static constexpr int kChannelSpan = K::mixes_groups ? K::groups * K::group_outputs : K::group_outputs;
  static constexpr int kTilesPerSpan = (kChannelSpan + K::tile_channels - 1) / K::tile_channels;
  /// Blocks are dealt into `K::job_splits` classes, each with its own share of every tile's jobs.
  static constexpr int kJobs = (K::mixes_groups ? 1 : K::groups) * kTilesPerSpan * kPhaseGroups / K::job_splits;

  static UPFUSE_INLINE int first_job() { return block_index() % K::job_splits * kJobs; }
  static UPFUSE_INLINE int group_of(int job) { return K::groups == 1 ? 0 : job / kPhaseGroups / kTilesPerSpan; }

  /// The cell `position` places into `tile`. Positions past the tile's end serve its halo, with which the
  /// rows of a box are `BoxPitch` long.
  template <int BoxPitch = 8>
  static UPFUSE_INLINE Cell locate(const K& k, Index tile, int position) {
    const Int3 cells = k.cells();
    if constexpr (K::box_height > 1) {
      const Cell first = locate_box(tile, k.batch(), cells, {1, K::box_height, 8});
      return {first.n, first.place + Int3{0, int(u32(position) / BoxPitch), int(u32(position) % BoxPitch)}, first.live};
    }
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

  /// How far apart a consumer's tiles are. Neighbouring tiles run at the same time, which DRAM needs: it is slow to
  /// write short pieces of many rows, and slower still with a 32-byte sector whose halves come far apart in time.
  static UPFUSE_INLINE Index tile_stride() { return Index(block_count() / K::job_splits) * K::teams; }

  /// A team is a consumer, or two that take turns. The teams of a cluster make equally many calls of `body(tile)`, so
  /// the last may lie past the end.
  template <class Body>
  static UPFUSE_INLINE void for_each_tile(const K& k, int team, const Body& body) {
    const int rank = block_index() % K::cluster_blocks;
#pragma unroll 1
    for (Index first = Index(block_index() / K::job_splits - rank) * K::teams; first < k.tiles();
         first += tile_stride()) {
      body(first + rank * K::teams + team);
    }
  }
};

}  // namespace upfuse
