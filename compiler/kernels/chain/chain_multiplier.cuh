#pragma once

// The main loop: one consumer's products for a batch of a layer's rows.

#include "chain_tiles.cuh"
#include "mma.cuh"

namespace upfuse {

template <class K>
class ChainMultiplier {
 public:
  static constexpr int kProducts = K::batch_rows / 64;
  template <int Columns>
  using Sums = float[kProducts][Columns / 2];

  const K& k;
  const int consumer, warp;
  ChainTile<K> tile{k, 0};
  /// The parity of the tiles so far.
  u32 parity = 0;

  UPFUSE_INLINE ChainMultiplier(const K& kernel, int warp_of_block)
      : k(kernel), consumer(warp_of_block / 4), warp(warp_of_block % 4) {}

  /// The consumers' batches lie side by side, so all of a tile's early rows are done before its later ones.
  UPFUSE_INLINE u32 product(int batch, int index) const {
    return (batch * K::consumers + consumer) * kProducts + index;
  }

  template <int L>
  UPFUSE_INLINE Int3 size_of_layer() const {
    constexpr Int3 shortfall = K::layers[L].shortfall;
    return k.size() - shortfall;
  }

  template <int L>
  UPFUSE_INLINE void multiply(Sums<K::layers[L].columns>& sums, int batch) {
    constexpr Layer layer = K::layers[L];
    if constexpr (!layer.is_loaded) {
      if (layer.opens && batch == 0) mend_border<layer.source>();
      wait_for_intermediate<layer.source>(batch);
    }
    turn_.wait();
    // Every batch reads the same slots, and the last frees them.
    const bool is_last = batch == K::batches - 1;
    constexpr bool kFreesPatches = layer.is_loaded && layer.closes;
    Ring<K::patch_ring> patches = patches_;
    Ring<K::weight_ring> stages = stages_;
    DeferredRelease<K, Mma, kFreesPatches> slots;
    Mma::settle(sums);
#pragma unroll 1
    for (int chunk = 0; chunk < layer.chunks; ++chunk, patches.advance()) {
      constexpr int kStages = layer.stages(), kChunkBytes = layer.kernel.volume() * layer.tap_bytes();
      if constexpr (layer.is_loaded) patches.wait_filled();
      const u32 rows = layer.is_loaded ? patches.data() : M::address(input_at<L>(), chunk * layer.chunk_units * 16, 0);
      for_constants<0, kStages>([&](auto stage) UPFUSE_INLINED {
        if constexpr (K::streams_weights) stages.wait_filled();
        const u32 weights = stages.data() + (K::streams_weights ? 0 : layer.weights_at + chunk * kChunkBytes);
        constexpr int kFirst = decltype(stage)::value * K::layers[L].stage_taps;
        constexpr int kEnd = smaller(kFirst + K::layers[L].stage_taps, K::layers[L].kernel.volume());
        start_taps<L, kFirst, kEnd>(Mma(), sums, batch, rows, weights, chunk == layer.chunks - 1);
        slots.after_stage(is_last && stage.value == kStages - 1 ? patches.freed() : 0, is_last ? stages.freed() : 0);
        if constexpr (K::streams_weights) stages.advance();
      });
    }
    slots.after_last_stage(sums);
    if constexpr (!layer.is_loaded && layer.closes) {
      barrier_arrive(M::freed(layer.source), lane_index() < Mma::kArrivingLanes && is_last);
    }
    if (is_last && kFreesPatches) patches_ = patches;
    if (is_last) stages_ = stages;
  }

  static UPFUSE_INLINE void meet() { sync_threads(1, K::consumers * 128); }

  template <int I>
  UPFUSE_INLINE void wait_for_intermediate(int batch) const {
    constexpr int kLookahead = K::intermediates[I].lookahead;
    barrier_wait(M::filled(I, smaller(batch + kLookahead, K::batches - 1)), parity);
  }

 private:
  using M = Intermediates<K>;
  using Mma = decltype(mma_of<K::uses_wgmma>());

  template <int L>
  static UPFUSE_INLINE constexpr int input_at() {
    constexpr Layer layer = K::layers[L];
    if constexpr (layer.is_loaded) {
      return 0;
    } else {
      constexpr int kAt = K::intermediates[layer.source].at;
      return kAt;
    }
  }

  /// From one unit of the layer's input to the next.
  template <int L>
  static UPFUSE_INLINE constexpr int unit_bytes() {
    constexpr Layer layer = K::layers[L];
    constexpr int kRows =
        layer.is_loaded ? K::loads[layer.is_loaded ? layer.source : 0].unit_rows : K::intermediate_rows;
    return 16 * kRows;
  }

  template <int L, int First, int End>
  UPFUSE_INLINE void start_taps(Wgmma, Sums<K::layers[L].columns>& sums, int batch, u32 rows, u32 weights,
                                bool is_last_chunk) const {
    constexpr Layer layer = K::layers[L];
    constexpr int kUnitBytes = unit_bytes<L>(), kWeightUnitBytes = layer.columns * 16, kTapBytes = layer.tap_bytes();
    constexpr int kTaps = layer.kernel.volume();
    warpgroup_fence();
#pragma unroll
    for (int tap = First; tap < End; ++tap) {
      if (tap == kTaps - 1) turn_.hand_on(is_last_chunk);
#pragma unroll
      for (int unit = 0; unit < layer.chunk_units; unit += 2) {
#pragma unroll
        for (int i = 0; i < kProducts; ++i) {
          const u32 phase = product(batch, i) % layer.phases;
          const u32 first_row = product(batch, i) / layer.phases * 64 + (phase + layer.lead) / layer.phases;
          WarpgroupMultiply<typename K::Operand, layer.columns>::run(
              sums[i], plain_matrix(rows + first_row * 16, unit * kUnitBytes + layer.row_of(tap) * 16, kUnitBytes),
              plain_matrix(weights + phase * (kTapBytes / layer.phases),
                           (tap - First) * kTapBytes + unit * kWeightUnitBytes, kWeightUnitBytes));
        }
      }
    }
    warpgroup_commit();
  }

  template <int L, int First, int End>
  UPFUSE_INLINE void start_taps(MmaSync, Sums<K::layers[L].columns>& sums, int batch, u32 rows, u32 weights,
                                bool is_last_chunk) const {
    constexpr Layer layer = K::layers[L];
    constexpr int kUnitBytes = unit_bytes<L>(), kTapBytes = layer.tap_bytes();
    // Products of one phase share each read of the weights.
    constexpr int kSharing = layer.phases > 1 ? 1 : kProducts;
    // Unrolled whole, a chain's thousands of instructions would not fit the cache.
    constexpr int kTapsTogether = ceil_div(48, kProducts * layer.chunk_units * layer.columns / 16);
    rows += (warp * 16 + lane_index() % 16) * 16 + lane_index() / 16 * kUnitBytes;
#pragma unroll kTapsTogether
    for (int tap = First; tap < End; ++tap) {
#pragma unroll
      for (int unit = 0; unit < layer.chunk_units; unit += 2) {
#pragma unroll
        for (int first = 0; first < kProducts; first += kSharing) {
          const u32 phase = product(batch, first) % layer.phases;
          const u32 first_row = product(batch, first) / layer.phases * 64 + (phase + layer.lead) / layer.phases;
          Words<16> own[kSharing];
#pragma unroll
          for (int i = 0; i < kSharing; ++i)
            own[i] = load_matrices<4>(rows + unit * kUnitBytes + (first_row + 64 * i + layer.row_of(tap)) * 16);
          MmaSync::multiply<typename K::Operand, layer.columns>(
              own, weights + phase * (kTapBytes / layer.phases) + (tap - First) * kTapBytes + unit * layer.columns * 16,
              [&](int i) UPFUSE_INLINED { return sums[first + i]; });
        }
      }
    }
    if constexpr (End == layer.kernel.volume()) turn_.hand_on(is_last_chunk);
  }

  /// Gives the rows beyond the tensor's ends what the padding of their reader says.
  template <int I>
  UPFUSE_INLINE void mend_border() const {
    constexpr Intermediate intermediate = K::intermediates[I];
    constexpr Int3 box = K::box, before = intermediate.before, after = intermediate.after;
    constexpr int kRowBytes = K::layers[intermediate.writer].columns * sizeof(typename K::Operand),
                  kThreads = K::consumers * 128;
    const Int3 size = size_of_layer<intermediate.writer>();
    if (size.holds(tile.origin) & size.holds(tile.origin + box - Int3{1, 1, 1})) return;
    meet();
    constexpr bool kReflects = intermediate.border == kReflect;
    const auto inwards = [](int at, int length) {
      return kReflects ? smaller(larger(at, -at), 2 * (length - 1) - at) : clip(at, 0, length - 1);
    };
#pragma unroll 1
    for (int row = opaque(thread_index()); row < tile.kRows; row += kThreads) {
      const Int3 p = tile.origin + tile.place(row);
      if (size.holds(p)) continue;
      const Int3 source = Int3{p.d, inwards(p.h, size.h), inwards(p.w, size.w)} - tile.origin;
      const bool copies =
          intermediate.border != kZeros && (before + size + after).holds(p + before) && box.holds(source);
#pragma unroll 1
      for (int byte = 0; byte < kRowBytes; byte += 16) {
        store_shared(
            M::address(intermediate.at, byte, row),
            copies ? load_shared<16>(M::address(intermediate.at, byte, source.h * K::pitch + source.w)) : Words<16>{});
      }
    }
    if constexpr (K::uses_wgmma) proxy_fence();
    meet();
  }

  Ring<K::patch_ring> patches_;
  Ring<K::weight_ring> stages_;
  PingPong<K> turn_{consumer};
};

}  // namespace upfuse
