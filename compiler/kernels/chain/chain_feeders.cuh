#pragma once

// Where operands come from. Loader warps evaluate the chain's inputs, and one thread asks for its weights.

#include "chain_tiles.cuh"

namespace upfuse {

template <class K, int Index>
class ChainLoader {
 public:
  UPFUSE_INLINE ChainLoader(const K& k, const ChainTile<K>& tile) : k_(k), tile_(tile) {}

  UPFUSE_INLINE void load(typename ChainMemory<K>::Patches& ring, u32 thread) const {
    constexpr int kSweep = kThreads / kLoad.chunk_units;
    const int unit = kLoad.along_channels ? thread % kLoad.chunk_units : thread / kSweep;
    const int own_row = kLoad.along_channels ? thread / kLoad.chunk_units : thread % kSweep;
#pragma unroll 1
    for (int chunk = 0; chunk < kLoad.chunks; ++chunk, ring.advance()) {
#pragma unroll 1
      for (int start = 0; start < kRows; start += kLoad.batch * kSweep) {
        const int first_row = start + opaque(own_row);
        Words<16> units[kLoad.batch];
#pragma unroll
        for (int i = 0; i < kLoad.batch; ++i)
          units[i] = load_unit(smaller(first_row + i * kSweep, kRows - 1), chunk * kLoad.chunk_units + unit);
        if (start == 0) ring.wait_freed();
#pragma unroll
        for (int i = 0; i < kLoad.batch; ++i) {
          const int row = first_row + i * kSweep;
          store_shared(ring.data() + (unit * kLoad.unit_rows + row) * 16, units[i], row < kRows);
        }
      }
      publish_shared();
      arrive_as_warp(ring.filled());
    }
  }

  /// Into the L2 cache. The loaders' registers hold too little to cover the latency of DRAM. From further ahead, the
  /// tiles of all blocks would push each other out.
  UPFUSE_INLINE void prefetch(u32 thread) const {
    if constexpr (kLoad.prefetches) {
      constexpr int kLineChannels = 8 * kUnitChannels, kLines = ceil_div(kLoad.channels, kLineChannels);
      constexpr int kRowsOfLine = larger(kLineChannels / kLoad.channels, 1);
#pragma unroll 1
      for (u32 line = thread; line < kRows / kRowsOfLine * kLines; line += kThreads) {
        const Int3 p = pixel(line / kLines * kRowsOfLine);
        const Spot at{tile_.n, int(line % kLines) * kLineChannels, p.d, p.h, p.w};
        if (k_.input_size(Constant<Index>()).holds(p)) prefetch_global(k_.input_address(Constant<Index>(), at));
      }
    }
  }

 private:
  using Operand = typename K::Operand;
  static constexpr Load kLoad = K::loads[Index];
  static constexpr int kThreads = K::loader_warps * 32, kUnitChannels = 16 / sizeof(Operand);
  static constexpr int kRows = kLoad.planes * kLoad.plane_rows;

  UPFUSE_INLINE Int3 pixel(u32 row) const {
    constexpr Int3 offset = kLoad.offset;
    const int plane = kLoad.planes > 1 ? row / kLoad.plane_rows : 0;
    return tile_.origin / Int3{1, 1, kLoad.phases} + offset + Int3{plane, 0, 0} +
           tile_.place(row - plane * kLoad.plane_rows);
  }

  UPFUSE_INLINE Words<16> load_unit(int row, int unit) const {
    constexpr bool kIsPadded = kLoad.channels < kLoad.chunks * kLoad.chunk_units * kUnitChannels;
    const bool inside = k_.input_size(Constant<Index>()).holds(pixel(row));
    const Int3 p = inside ? pixel(row) : Int3{0, 0, 0};
    float values[kUnitChannels];
#pragma unroll
    for (int i = 0; i < kUnitChannels; ++i) {
      const int lane = i % kLoad.vector, first = unit * kUnitChannels + i - lane;
      const bool exists = !kIsPadded || first < kLoad.channels;
      const int c = exists ? first : 0;
      const float value = k_.input(Constant<Index>(), {tile_.n, c + lane, p.d, p.h, p.w, kIsPadded ? 0 : i, c, lane});
      values[i] = exists ? value : 0.0f;
    }
    Words<16> words = pack_operands<Operand>(values);
#pragma unroll
    for (u32& word : words.word) word = as_bits(choose(inside, as_float(word), 0.0f));
    return words;
  }

  const K& k_;
  const ChainTile<K>& tile_;
};

template <class K>
UPFUSE_INLINE void feed_inputs(const K& k, u32 thread) {
  using M = ChainMemory<K>;
  typename M::Patches ring = M::patches();
#pragma unroll 1
  for (u32 index = block_index(); index < ChainTile<K>::count(k); index += block_count()) {
    const ChainTile<K> tile(k, index);
    for_constants<0, M::kLoads>([&](auto load) UPFUSE_INLINED {
      const ChainLoader<K, decltype(load)::value> loader(k, tile);
      loader.prefetch(opaque(thread));
      // Inputs deal a slot's bytes to different threads. The ring orders their writes, but racecheck does not see it.
      if constexpr (M::kLoads > 1) sync_threads(2, K::loader_warps * 32);
      loader.load(ring, opaque(thread));
    });
  }
}

/// Each link's weights are packed in the order of their use.
template <class K>
UPFUSE_INLINE void stream_weights(const K& k) {
  using M = ChainMemory<K>;
  typename M::Stages ring = M::stages();
#pragma unroll 1
  for (u32 index = block_index(); index < ChainTile<K>::count(k); index += block_count()) {
    for_constants<0, M::kLinks>([&](auto which) UPFUSE_INLINED {
      constexpr Link link = K::links[decltype(which)::value];
      constexpr int kStages = link.stages(), kTaps = link.kernel.volume(), kTapBytes = link.tap_bytes();
      const char* source = static_cast<const char*>(k.weights(which));
#pragma unroll 1
      for (int stage = 0; stage < link.chunks * kStages; ++stage, ring.advance()) {
        const int bytes = smaller(link.stage_taps, kTaps - stage % kStages * link.stage_taps) * kTapBytes;
        ring.wait_freed();
        bulk_load(ring.data(), source, bytes, ring.filled());
        source += bytes;
      }
    });
  }
}

template <class K>
UPFUSE_INLINE void load_all_weights(const K& k) {
  using M = ChainMemory<K>;
  for_constants<0, M::kLinks>([&](auto which) UPFUSE_INLINED {
    constexpr Link link = K::links[decltype(which)::value];
    constexpr int kBytes = link.chunks * link.kernel.volume() * link.tap_bytes();
    bulk_load(M::stages().memory + link.weights_at, k.weights(which), kBytes, M::weights_landed());
  });
}

}  // namespace upfuse
