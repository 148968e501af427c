#pragma once

// Loader warps evaluate a chain's inputs. Its patches are large, so a thread works out each pixel as it comes.

#include "chain_tiles.cuh"
#include "warp_loads.cuh"

namespace upfuse {

template <class K, int Index>
class ChainLoader {
 public:
  UPFUSE_INLINE ChainLoader(const K& k, const ChainTile<K>& tile) : k_(k), tile_(tile) {}

  UPFUSE_INLINE void load(Ring<K::patch_ring>& ring, u32 thread) const {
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
          units[i] = unit_at(smaller(first_row + i * kSweep, kRows - 1), chunk * kLoad.chunk_units + unit);
        if (start == 0) ring.wait_freed();
#pragma unroll
        for (int i = 0; i < kLoad.batch; ++i) {
          const int row = first_row + i * kSweep;
          store_shared(ring.data() + (unit * kLoad.unit_rows + row) * 16, units[i], row < kRows);
        }
      }
      if constexpr (K::uses_wgmma) proxy_fence();
      arrive_as_warp<K>(ring.filled());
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
  static constexpr Load kLoad = K::loads[Index];
  static constexpr int kThreads = K::loader_warps * 32, kUnitChannels = 16 / sizeof(typename K::Operand);
  static constexpr int kRows = kLoad.planes * kLoad.plane_rows;

  UPFUSE_INLINE Int3 pixel(u32 row) const {
    constexpr Int3 offset = kLoad.offset;
    const int plane = kLoad.planes > 1 ? row / kLoad.plane_rows : 0;
    return tile_.origin / Int3{1, 1, kLoad.phases} + offset + Int3{plane, 0, 0} +
           tile_.place(row - plane * kLoad.plane_rows);
  }

  UPFUSE_INLINE Words<16> unit_at(int row, int unit) const {
    constexpr bool kIsPadded = kLoad.channels < kLoad.chunks * kLoad.chunk_units * kUnitChannels;
    const bool inside = k_.input_size(Constant<Index>()).holds(pixel(row));
    const Int3 p = inside ? pixel(row) : Int3{0, 0, 0};
    return load_unit<typename K::Operand, kLoad.channels, kLoad.vector, kIsPadded>(
        [&](const Spot& at) UPFUSE_INLINED { return k_.input(Constant<Index>(), at); }, {tile_.n, 0, p.d, p.h, p.w},
        inside, unit);
  }

  const K& k_;
  const ChainTile<K>& tile_;
};

template <class K>
UPFUSE_INLINE void load_inputs(const K& k, u32 thread) {
  constexpr int kLoads = sizeof(K::loads) / sizeof(Load);
  Ring<K::patch_ring> ring;
  for_own_share(ChainTile<K>::count(k), [&](u32 index) UPFUSE_INLINED {
    const ChainTile<K> tile(k, index);
    for_constants<0, kLoads>([&](auto load) UPFUSE_INLINED {
      const ChainLoader<K, decltype(load)::value> loader(k, tile);
      loader.prefetch(opaque(thread));
      // Inputs deal a slot's bytes to different threads. The ring orders their writes, but racecheck does not see it.
      if constexpr (kLoads > 1) sync_threads(2, K::loader_warps * 32);
      loader.load(ring, opaque(thread));
    });
  });
}

}  // namespace upfuse
