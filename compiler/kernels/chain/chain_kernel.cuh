#pragma once

// Several convolutions, whose intermediates never leave the multiprocessor. Pixels are the rows of each product, and
// output channels its columns. The workers, of four warps each, share a tile and multiply a batch of their rows at a
// time. Where they take turns at the tensor cores, one's epilogue hides behind the others' multiplies.

#include "chain_feeders.cuh"
#include "chain_rows.cuh"
#include "math.cuh"

namespace upfuse {

template <class K>
class ChainWorker {
 public:
  UPFUSE_INLINE ChainWorker(const K& k, int warp) : multiplier_(k, warp) {}

  UPFUSE_INLINE void run_tiles() {
    const K& k = multiplier_.k;
    if constexpr (!ChainMemory<K>::kStreams) barrier_wait(ChainMemory<K>::weights_landed(), 0);
#pragma unroll 1
    for (u32 index = block_index(); index < ChainTile<K>::count(k); index += block_count(), multiplier_.lap ^= 1) {
      multiplier_.tile = {k, index};
      k.run_links(*this);
    }
  }

  /// Calls `body(rows)` for each batch of link L.
  template <int L, class Body>
  UPFUSE_INLINE void run(Constant<L>, const Body& body) {
    // A transposed link deals its rows to other threads than the rest do.
    constexpr bool kIsTransposed = K::links[L].phases > 1;
    if constexpr (kIsTransposed) multiplier_.meet();
#pragma unroll 1
    for (int batch = 0; batch < batches_; ++batch) {
      LinkRows<K, L> rows(multiplier_, batch, opaque(lane_index()));
      body(rows);
    }
    if constexpr (kIsTransposed) multiplier_.meet();
  }

 private:
  ChainMultiplier<K> multiplier_;
  /// Hidden from ptxas. Without a loop around it, it puts an epilogue off until a later link needs the results.
  const int batches_ = K::batches > 1 ? K::batches : smaller(block_count(), 1);
};

template <class K>
UPFUSE_INLINE void run_chain_kernel(const K& k) {
  using M = ChainMemory<K>;
  M::init_barriers();
  const int warp = warp_index();
  if (warp < M::kWorkerWarps) {
    take_registers<K::worker_registers>();
    k.keep_constants();
    ChainMultiplier<K>::meet();
    if (wait_for_previous_kernel()) ChainWorker<K>(k, warp).run_tiles();
    return;
  }
  give_up_registers<K::loader_registers>();
  const int loader = warp - M::kWorkerWarps;
  // The weights are no result of the kernel ahead.
  if constexpr (M::kStreams) {
    if (loader == K::loader_warps) return lane_index() == 0 ? stream_weights(k) : void();
  } else {
    if (loader == 0 && lane_index() == 0) load_all_weights(k);
  }
  if (wait_for_previous_kernel()) feed_inputs(k, loader * 32 + lane_index());
}

}  // namespace upfuse
