#pragma once

// The main loop: one worker's products for a batch of a link's rows.

#include "chain_tiles.cuh"

namespace upfuse {

template <class K>
class ChainMultiplier {
 public:
  static constexpr int kProducts = K::batch_rows / 64;
  template <int Columns>
  using Sums = float[kProducts][Columns / 2];

  const K& k;
  const int worker, warp;
  ChainTile<K> tile{k, 0};
  /// The parity of the tiles so far.
  u32 lap = 0;

  UPFUSE_INLINE ChainMultiplier(const K& kernel, int warp_of_block)
      : k(kernel), worker(warp_of_block / 4), warp(warp_of_block % 4) {}

  /// The workers' batches lie side by side, so all of a tile's early rows are done before its later ones.
  UPFUSE_INLINE u32 product(int batch, int index) const { return (batch * K::workers + worker) * kProducts + index; }

  template <int L>
  UPFUSE_INLINE Int3 size_of_link() const {
    constexpr Int3 shortfall = K::links[L].shortfall;
    return k.size() - shortfall;
  }

  template <int L>
  UPFUSE_INLINE void multiply(Sums<K::links[L].columns>& sums, int batch) {
    constexpr Link link = K::links[L];
    if constexpr (!link.is_loaded) {
      if (link.opens && batch == 0) mend_border<link.source>();
      wait_for_fill<link.source>(batch);
    }
    if constexpr (K::takes_turns) barrier_wait(M::turn(worker), turn_lap_), turn_lap_ ^= 1;
    const bool is_last = batch == K::batches - 1;
    typename M::Patches patches = patches_;
    typename M::Stages stages = stages_;
    // The barriers of what the multiplies under way still read; 0 for none.
    u32 busy_patch = 0, busy_stage = 0;
    constexpr bool kFreesPatches = link.is_loaded && link.closes;
    const auto release = [&] {
      if constexpr (kFreesPatches) barrier_arrive(busy_patch, lane_index() == 0 && busy_patch != 0 && is_last);
      if constexpr (M::kStreams) barrier_arrive(busy_stage, lane_index() == 0 && busy_stage != 0 && is_last);
    };
    settle(sums);
#pragma unroll 1
    for (int chunk = 0; chunk < link.chunks; ++chunk, patches.advance()) {
      constexpr int kStages = link.stages(), kChunkBytes = link.kernel.volume() * link.tap_bytes();
      if constexpr (link.is_loaded) patches.wait_filled();
      const u32 rows = link.is_loaded ? patches.data() : M::in_fill(fill_at<L>(), chunk * link.chunk_units * 16, 0);
      for_constants<0, kStages>([&](auto stage) UPFUSE_INLINED {
        if constexpr (M::kStreams) stages.wait_filled();
        const u32 weights = M::kStreams ? stages.data() : stages.memory + link.weights_at + chunk * kChunkBytes;
        start_stage<L, decltype(stage)::value>(sums, batch, rows, weights, chunk == link.chunks - 1);
        if constexpr (M::kStreams || kFreesPatches) warpgroup_wait<1>(), release();
        busy_patch = stage.value == kStages - 1 ? patches.freed() : 0;
        busy_stage = stages.freed();
        if constexpr (M::kStreams) stages.advance();
      });
    }
    warpgroup_wait<0>();
    settle(sums);
    release();
    if constexpr (!link.is_loaded && link.closes) barrier_arrive(M::freed(link.source), lane_index() == 0 && is_last);
    if (is_last && kFreesPatches) patches_ = patches;
    if (is_last) stages_ = stages;
  }

  static UPFUSE_INLINE void meet() { sync_threads(1, K::workers * 128); }

  template <int F>
  UPFUSE_INLINE void wait_for_fill(int batch) const {
    constexpr int kLookahead = K::fills[F].lookahead;
    barrier_wait(M::filled(F, smaller(batch + kLookahead, K::batches - 1)), lap);
  }

 private:
  using M = ChainMemory<K>;

  template <int L>
  static UPFUSE_INLINE constexpr int fill_at() {
    constexpr Link link = K::links[L];
    if constexpr (link.is_loaded) {
      return 0;
    } else {
      constexpr int kAt = K::fills[link.source].at;
      return kAt;
    }
  }

  /// ptxas runs wgmmas one by one if any other instruction might touch their registers between them.
  template <class AllSums>
  static UPFUSE_INLINE void settle(AllSums& sums) {
#pragma unroll
    for (auto& of_product : sums) {
#pragma unroll
      for (float& sum : of_product) pin(sum);
    }
  }

  template <int L, int Stage>
  UPFUSE_INLINE void start_stage(Sums<K::links[L].columns>& sums, int batch, u32 rows, u32 weights,
                                 bool is_last_chunk) const {
    constexpr Link link = K::links[L];
    constexpr int kUnitBytes =
        16 * (link.is_loaded ? K::loads[link.is_loaded ? link.source : 0].unit_rows : K::fill_rows);
    constexpr int kWeightUnitBytes = link.columns * 16, kTapBytes = link.tap_bytes();
    constexpr int kTaps = link.kernel.volume(), kFirst = Stage * link.stage_taps;
    warpgroup_fence();
#pragma unroll
    for (int tap = kFirst; tap < smaller(kFirst + link.stage_taps, kTaps); ++tap) {
      if (K::takes_turns && tap == kTaps - 1)
        barrier_arrive(M::turn((worker + 1) % K::workers), lane_index() == 0 && is_last_chunk);
#pragma unroll
      for (int unit = 0; unit < link.chunk_units; unit += 2) {
#pragma unroll
        for (int i = 0; i < kProducts; ++i) {
          const u32 phase = product(batch, i) % link.phases;
          const u32 first_row = product(batch, i) / link.phases * 64 + (phase + link.lead) / link.phases;
          WarpgroupMultiply<typename K::Operand, link.columns>::run(
              sums[i], plain_matrix(rows + first_row * 16, unit * kUnitBytes + link.row_of(tap) * 16, kUnitBytes),
              plain_matrix(weights + phase * (kTapBytes / link.phases),
                           (tap - kFirst) * kTapBytes + unit * kWeightUnitBytes, kWeightUnitBytes));
        }
      }
    }
    warpgroup_commit();
  }

  /// Gives the rows beyond the tensor's ends what the padding of their reader says.
  template <int F>
  UPFUSE_INLINE void mend_border() const {
    constexpr Fill fill = K::fills[F];
    constexpr Int3 box = K::box, before = fill.before, after = fill.after;
    constexpr int kRowBytes = K::links[fill.writer].columns * sizeof(typename K::Operand), kThreads = K::workers * 128;
    const Int3 size = size_of_link<fill.writer>();
    if (size.holds(tile.origin) & size.holds(tile.origin + box - Int3{1, 1, 1})) return;
    meet();
    constexpr bool kReflects = fill.border == kReflect;
    const auto inwards = [](int at, int length) {
      return kReflects ? smaller(larger(at, -at), 2 * (length - 1) - at) : clip(at, 0, length - 1);
    };
#pragma unroll 1
    for (int row = opaque(thread_index()); row < tile.kRows; row += kThreads) {
      const Int3 p = tile.origin + tile.place(row);
      if (size.holds(p)) continue;
      const Int3 source = Int3{p.d, inwards(p.h, size.h), inwards(p.w, size.w)} - tile.origin;
      const bool copies = fill.border != kZeros && (before + size + after).holds(p + before) && box.holds(source);
#pragma unroll 1
      for (int byte = 0; byte < kRowBytes; byte += 16) {
        store_shared(M::in_fill(fill.at, byte, row),
                     copies ? load_shared<16>(M::in_fill(fill.at, byte, source.h * K::pitch + source.w)) : Words<16>{});
      }
    }
    publish_shared();
    meet();
  }

  typename M::Patches patches_ = M::patches();
  typename M::Stages stages_ = M::stages();
  u32 turn_lap_ = worker == 0;
};

}  // namespace upfuse
