#pragma once

// A convolution on tensor cores, with cells as the rows of its products and output channels as their columns. A block's
// consumers either have their own tiles and loaders and share the weights, or share a tile and ping-pong over its jobs.

#include "epilogue.cuh"
#include "multipliers.cuh"
#include "spatial_reductions.cuh"
#include "staged_store.cuh"
#include "stages.cuh"
#include "tile_sources.cuh"
#include "winograd.cuh"

namespace upfuse {

template <class K>
concept TensorCoreKernel = Tiled<K> && Pipelined<K> && requires(const K& k, const Spot& at) {
  declared(K::products, K::stages, K::stage_lists, K::phase_group_at(0), K::slot_of(0), K::channel_tile_bytes);
  declared(K::chunks, K::chunk_units, K::loader_warps, K::keeps_patch, K::adds_bias_last, K::winograd_outputs,
           k.bias(at), k.weights());
};

template <class K, class Multiplier, class Source>
class TensorCoreConsumer {
 public:
  UPFUSE_INLINE TensorCoreConsumer(const K& k, int warp) : k_(k), consumer_{warp / K::warps, warp % K::warps} {}

  UPFUSE_INLINE void run() {
    if constexpr (!K::streams_weights) weights_.wait_filled();
    u32 count = 0;
    T::for_each_tile(k_, consumer_.index % K::teams, [&](Index tile) UPFUSE_INLINED {
      const Ring<K::patch_ring> start = patch_;
      resident_ = weights_.data();
#pragma unroll 1
      for (int i = 0; i < T::kJobs; ++i, ++count) {
        if (K::keeps_patch) patch_ = start;
        if (K::ping_pongs && count % 2 != consumer_.index) {
          skip_job(T::first_job() + i);
        } else {
          run_job(tile, T::first_job() + i, !K::keeps_patch || i >= T::kJobs - 1 - K::ping_pongs);
        }
      }
    });
  }

 private:
  using T = Tiling<K>;
  using Stages = JobStages<K>;
  using Slots = DeferredRelease<K, Multiplier>;
  using Index = typename K::Index;
  using Sums = Fragment<Job<K>, typename K::Level0>;

  static UPFUSE_INLINE float& sum_of(Accumulators<K>& sums, int row, int phase, int column) {
    return sums[row / 2][K::slot_of(phase) * K::tile_channels / 2 + accumulator_index(row % 2, column)];
  }

  UPFUSE_INLINE void skip_job(int index) {
    patch_.skip(K::chunks);
    if constexpr (K::streams_weights) {
      Stages::with_stages(
          index, [&](auto first, auto end) UPFUSE_INLINED { weights_.skip(K::chunks * (end.value - first.value)); });
    } else {
      resident_ += int(Stages::weights_of(index + 1) - Stages::weights_of(index));
    }
  }

  UPFUSE_INLINE void load_biases(float (&biases)[T::kColumns], Index tile, int index) {
    const Job<K> job(k_, consumer_, tile, index);
#pragma unroll
    for (int column = 0; column < T::kColumns; ++column) {
      biases[column] = k_.bias(job.template spot<typename K::Level0>(0, 0, column));
      if constexpr (K::uses_wgmma) pin(biases[column]);
    }
  }

  UPFUSE_INLINE void run_job(Index tile, int index, bool frees_patch) {
    float biases[T::kColumns];
    if constexpr (K::uses_wgmma) load_biases(biases, tile, index);
    // Where there are registers to keep it in, the bias is added last, and nothing waits for its load.
    Accumulators<K> sums;
    Sums::of([&](int row, int phase, int column) {
      return sum_of(sums, row, phase, column) =
                 K::adds_bias_last ? 0.0f : biases[column] * scales_of<K>(phase).bias_share;
    });
    Multiplier::settle(sums);
    turn_.wait();
    Stages::with_stages(index, [&](auto first, auto end) UPFUSE_INLINED { multiply(sums, frees_patch, first, end); });
    if (K::teams * K::cluster_blocks > 1 && tile >= k_.tiles()) return;
    // ptxas would shuffle and spill mma.sync's sums in the main loop if several started from one value.
    if constexpr (!K::uses_wgmma) load_biases(biases, tile, index);
    const Sums result = Sums::of([&](int row, int phase, int column) {
      return sum_of(sums, row, phase, column) * scales_of<K>(phase).gain + (K::adds_bias_last ? biases[column] : -0.0f);
    });
    // Made again, so that it takes no registers during the multiplies.
    k_.epilogue(Job<K>(k_, consumer_, tile, index), result);
  }

  template <int First, int End>
  UPFUSE_INLINE void multiply(Accumulators<K>& sums, bool frees_patch, Constant<First>, Constant<End>) {
    Slots slots;
    if constexpr (K::winograd_outputs > 0) {
      constexpr int kOutputs = K::winograd_outputs, kChunks = K::chunks / (kOutputs + 2);
      for_constants<0, kOutputs>([&](auto slot) UPFUSE_INLINED {
        add_chunks<First, End, decltype(slot)::value>(sums, slots, kChunks, frees_patch);
      });
      slots.after_last_stage(sums);
      slots = {};
      mix_sums<K>(sums);
      Multiplier::settle(sums);
      add_chunks<First, End, 0>(sums, slots, kChunks, frees_patch);
      add_chunks<First, End, kOutputs - 1>(sums, slots, kChunks, frees_patch);
    } else {
      add_chunks<First, End, 0>(sums, slots, K::chunks, frees_patch);
    }
    turn_.hand_on();
    if constexpr (First != End) slots.after_last_stage(sums);
  }

  template <int First, int End, int Slot>
  UPFUSE_INLINE void add_chunks(Accumulators<K>& sums, Slots& slots, int chunks, bool frees_patch) {
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk, patch_.advance()) {
      patch_.wait_filled();
      // Where the optimiser knows the slots, it keeps their descriptors from one round of the ring to the next.
      if constexpr (K::streams_weights && End - First > K::weight_ring.slots) weights_.slot = opaque(weights_.slot);
      if constexpr (Source::kConsumersFence) proxy_fence();
      const u32 patch_release = frees_patch ? patch_.freed() : 0;
      // Phases without taps.
      if constexpr (First == End) sync_warp(), slots.release(patch_release, 0);
      for_constants<First, End>([&](auto index) UPFUSE_INLINED {
        constexpr Stage stage = K::stages[decltype(index)::value];
        if constexpr (K::streams_weights) weights_.wait_filled();
        Multiplier::template start<stage.first_product, stage.end_product, Slot>(
            sums, patch_.data() + Multiplier::patch_offset(consumer_.warp),
            K::streams_weights ? weights_.data() : resident_);
        slots.after_stage(index.value == End - 1 ? patch_release : 0, weights_.freed());
        if constexpr (K::streams_weights) weights_.advance();
        resident_ += stage.bytes;
      });
    }
  }

  const K& k_;
  Consumer<K> consumer_;
  PingPong<K> turn_{consumer_.index};
  Ring<K::patch_ring> patch_{consumer_.index % K::teams};
  Ring<K::weight_ring> weights_;
  /// The next stage's weights, when they are not streamed.
  u32 resident_ = 0;
};

/// By the `K::loader_warps` warps of one team.
template <class Source, class K>
UPFUSE_INLINE void run_loader(const K& k, int team, u32 thread) {
  using T = Tiling<K>;
  Ring<K::patch_ring> ring{team};
  if (!Source::prepare(k, ring, thread) || !wait_for_previous_kernel()) return;
  T::for_each_tile(k, team, [&](typename K::Index tile) UPFUSE_INLINED {
    const Source source(k, tile, thread);
#pragma unroll 1
    for (int job = 0; job < (K::keeps_patch ? 1 : T::kJobs); ++job)
      source.load(ring, T::group_of(T::first_job() + job));
  });
}

/// Sends a consumer's staged results on their way while it multiplies again.
template <class K>
UPFUSE_INLINE void run_store_warp(const K& k, int warp) {
  using T = Tiling<K>;
  Consumer<K> consumer{warp / K::store_warps, warp % K::store_warps};
  u32 count = 0;
  T::for_each_tile(k, consumer.index % K::teams, [&](typename K::Index tile) UPFUSE_INLINED {
#pragma unroll 1
    for (int i = 0; i < T::kJobs && tile < k.tiles(); ++i, ++count) {
      if (!K::ping_pongs || count % 2 == consumer.index) k.copy_out(Job<K>(k, consumer, tile, T::first_job() + i));
    }
  });
}

template <template <class, class> class Multiplier, class Source, TensorCoreKernel K>
UPFUSE_INLINE void run_tensor_core_kernel(const K& k) {
  using Stages = JobStages<K>;
  if constexpr (K::paces_stores) store_shared<4>(shared_memory() + K::zero_at, {as_bits(-0.0f)}, thread_index() == 0);
  init_barriers<K>();
  if constexpr (!K::streams_weights) {
    const int first = Tiling<K>::first_job();
    WeightStream<K>::load_resident(0, Stages::first_weights(k),
                                   int(Stages::weights_of(first + Tiling<K>::kJobs) - Stages::weights_of(first)));
  }
  const auto consume = [&](int warp) UPFUSE_INLINED {
    if (wait_for_previous_kernel()) TensorCoreConsumer<K, Multiplier<K, Source>, Source>(k, warp).run();
  };
  run_roles<K>(consume, [&](int warp) UPFUSE_INLINED {
    const int loader = warp - K::consumers * K::store_warps;
    if (loader < 0) {
      if constexpr (K::store_warps > 0) wait_for_previous_kernel(), run_store_warp(k, warp);
    } else if (loader < K::teams * K::loader_warps) {
      run_loader<Source>(k, loader / K::loader_warps, loader % K::loader_warps * 32 + lane_index());
    } else if (loader == K::teams * K::loader_warps) {
      if constexpr (K::streams_weights) Stages::stream_weights(k);
    }
  });
}

}  // namespace upfuse
