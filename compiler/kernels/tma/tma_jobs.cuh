#pragma once

// Which tile comes next. A job is 64 output channels of one phase of a tile of cells, and a block takes every
// `block_count()`th job. The jobs of a tile are neighbours, so they find its inputs in the L2 cache. The blocks of a
// cluster need the same weights at the same time, so they take the same jobs of neighbouring tiles.

#include "spot.cuh"

namespace upfuse {

/// Ranges in the kernel's lists of patches and taps.
struct PhaseEntry {
  int first_patch, end_patch, first_tap, end_tap;
};

/// A box of inputs that starts at `step * q + offset` for the tile's first cell q.
struct PatchEntry {
  Int3 offset;
  int first_tap, end_tap;
};

template <class K>
struct TmaJob {
  static constexpr int kChannels = 64, kCells = K::tile.volume(), kPhases = K::cell.volume();
  static constexpr int kTilesOfGroup = ceil_div(K::group_outputs, kChannels);
  static constexpr int kParts = K::groups * kTilesOfGroup * kPhases;

  static UPFUSE_INLINE Int3 tiles_of_sample(const K& k) {
    constexpr Int3 pixels = K::cell * K::tile;
    const Int3 size = k.output_size();
    return {ceil_div(size.d, pixels.d), ceil_div(size.h, pixels.h), ceil_div(size.w, pixels.w)};
  }
  static UPFUSE_INLINE u32 count(const K& k) {
    return ceil_div(u32(k.batch()) * tiles_of_sample(k).volume(), K::cluster_blocks) * K::cluster_blocks * kParts;
  }

  u32 tile;
  int phase, channel_tile, group, first_channel, n;
  Int3 first_cell;

  UPFUSE_INLINE TmaJob(const K& k, u32 index) {
    const u32 of_cluster = index / K::cluster_blocks, clusters = block_count() / K::cluster_blocks;
    tile = of_cluster / kParts * K::cluster_blocks + index % K::cluster_blocks;
    // Where phases have different numbers of taps, no block may keep meeting the same one.
    const u32 part =
        (of_cluster + (K::rotates_phases ? of_cluster / kParts / larger(clusters / kParts, 1) : 0)) % kParts;
    phase = part % kPhases;
    channel_tile = part / kPhases;
    group = channel_tile / kTilesOfGroup;
    first_channel = group * K::group_outputs + channel_tile % kTilesOfGroup * kChannels;
    constexpr Int3 box = K::tile;
    const Int3 tiles = tiles_of_sample(k);
    const u32 row = tile / tiles.w, plane = row / tiles.h;
    n = plane / tiles.d;
    first_cell = Int3{int(plane % tiles.d), int(row % tiles.h), int(tile % tiles.w)} * box;
  }

  /// A tile past the last only keeps its cluster company.
  UPFUSE_INLINE bool exists(const K& k) const { return K::cluster_blocks == 1 || n < k.batch(); }

  /// `position` counts the tile's cells row by row. Both may lie beyond the tensor's ends.
  UPFUSE_INLINE Int3 cell(int position) const {
    constexpr Int3 box = K::tile;
    return first_cell + box.point(position);
  }
  UPFUSE_INLINE Int3 pixel(Int3 of_cell) const {
    constexpr Int3 phases = K::cell;
    return of_cell * phases + phases.point(phase);
  }
  /// `channel` counts from the job's first.
  UPFUSE_INLINE bool has_channel(int channel) const {
    return K::group_outputs % kChannels == 0 || first_channel + channel < (group + 1) * K::group_outputs;
  }
};

}  // namespace upfuse
