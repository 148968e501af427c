#pragma once

// A convolution on tensor cores. A block's workers either have their own tiles and loader warps and share the weights,
// or share a tile and take its jobs in turn. Either way one's epilogue may overlap another's multiplies.

#include "epilogue.cuh"
#include "multipliers.cuh"
#include "staged_store.cuh"

namespace upfuse {

template <class K, class Multiplier>
class TensorCoreWorker {
 public:
  UPFUSE_INLINE TensorCoreWorker(const K& k, int warp)
      : k_(k),
        worker_{warp / K::warps, warp % K::warps},
        patch_(F::patch_ring(worker_.index % K::teams)),
        weights_(F::weight_ring()) {}

  UPFUSE_INLINE void run() {
    if constexpr (!F::kStreams) barrier_wait(F::resident_barrier(), 0);
    u32 count = 0;
    T::for_each_tile(k_, worker_.index % K::teams, [&](Index tile) UPFUSE_INLINED {
      const typename F::PatchRing start = patch_;
      resident_ = weights_.memory;
#pragma unroll 1
      for (int i = 0; i < T::kJobs; ++i, ++count) {
        if (K::keeps_patch) patch_ = start;
        if (kTakesTurns && count % 2 != worker_.index) {
          skip_job(T::first_job() + i);
        } else {
          run_job(tile, T::first_job() + i, !K::keeps_patch || i >= T::kJobs - 1 - kTakesTurns, count);
        }
      }
    });
  }

  static constexpr bool kTakesTurns = K::teams < K::workers;
  /// A worker waits here until the other has started all multiplies of its job.
  static UPFUSE_INLINE u32 turn(int worker) { return shared_memory() + kTurnBarriersAt + 8 * worker; }

 private:
  using T = Tiling<K>;
  using F = Feeders<K>;
  using Index = typename K::Index;
  using Sums = Fragment<K, typename K::Level0>;

  /// The barriers that a stage arrives at when it is done with its operands; 0 for none.
  struct Releases {
    u32 patch = 0, weights = 0;

    UPFUSE_INLINE void send() const {
      barrier_arrive(patch, lane_index() < Multiplier::kReporters && patch != 0);
      if constexpr (K::cluster_blocks > 1) {
        barrier_arrive_in_block(lane_index(), weights, lane_index() < K::cluster_blocks && weights != 0);
      } else if constexpr (F::kStreams) {
        barrier_arrive(weights, lane_index() < Multiplier::kReporters && weights != 0);
      }
    }
  };

  static UPFUSE_INLINE float& sum_of(Accumulators<K>& sums, int row, int phase, int column) {
    return sums[row / 2][K::slot_of(phase) * K::tile_channels / 2 + column / 2 * 4 + row % 2 * 2 + column % 2];
  }

  UPFUSE_INLINE void skip_job(int index) {
    patch_.skip(F::kChunks);
    if constexpr (F::kStreams) {
      F::with_routine(index, [&](auto which) UPFUSE_INLINED {
        constexpr Routine routine = K::routines[decltype(which)::value];
        weights_.skip(F::kChunks * (routine.end_stage - routine.first_stage));
      });
    } else {
      resident_ += int(F::weights_of(index + 1) - F::weights_of(index));
    }
  }

  /// `count` jobs have come before it in this block.
  UPFUSE_INLINE void run_job(Index tile, int index, bool frees_patch, u32 count) {
    const Job<K> job(k_, worker_, tile, index);
    float biases[T::kColumns];
#pragma unroll
    for (int column = 0; column < T::kColumns; ++column) {
      biases[column] = k_.bias(job.template spot<typename K::Level0>(0, 0, column));
      pin(biases[column]);
    }
    // Where there are registers to keep it in, the bias is added last, and nothing waits for its load.
    Accumulators<K> sums;
    Sums::for_each([&](int row, int phase, int column) {
      sum_of(sums, row, phase, column) = K::adds_bias_last ? 0.0f : biases[column];
    });
    Multiplier::settle(sums);
    if constexpr (kTakesTurns) barrier_wait(turn(worker_.index), (count + 1) / 2 % 2 ^ 1);
    F::with_routine(index, [&](auto routine) UPFUSE_INLINED { multiply<decltype(routine)::value>(sums, frees_patch); });
    if (K::teams * K::cluster_blocks > 1 && tile >= k_.tiles()) return;
    Sums result;
    result.for_each([&](int row, int phase, int column) {
      result.values[row][phase][column] =
          sum_of(sums, row, phase, column) + (K::adds_bias_last ? biases[column] : -0.0f);
    });
    // Made again, so that it takes no registers during the multiplies.
    k_.epilogue(Job<K>(k_, worker_, tile, index), result);
  }

  template <int RoutineIndex>
  UPFUSE_INLINE void multiply(Accumulators<K>& sums, bool frees_patch) {
    constexpr Routine routine = K::routines[RoutineIndex];
    constexpr int kFirst = routine.first_stage, kEnd = routine.end_stage;
    Releases pending;
#pragma unroll 1
    for (int chunk = 0; chunk < F::kChunks; ++chunk, patch_.advance()) {
      patch_.wait_filled();
      // Where the optimiser knows the slots, it keeps their descriptors from one lap to the next.
      if constexpr (F::kStreams && kEnd - kFirst > K::weight_slots) weights_.slot = opaque(weights_.slot);
      if constexpr (F::kWorkersPublish) publish_shared();
      const u32 patch_release = frees_patch ? patch_.freed() : 0;
      if constexpr (kFirst == kEnd) {  // phases without taps
        sync_warp();
        Releases{patch_release, 0}.send();
      }
      for_constants<kFirst, kEnd>([&](auto index) UPFUSE_INLINED {
        constexpr Stage stage = K::stages[decltype(index)::value];
        if constexpr (F::kStreams) weights_.wait_filled();
        Multiplier::template start<stage.first_product, stage.end_product>(
            sums, patch_.data() + Multiplier::patch_offset(worker_.warp), F::kStreams ? weights_.data() : resident_);
        const Releases own{index.value == kEnd - 1 ? patch_release : 0, weights_.freed()};
        if constexpr (Multiplier::kRunsAhead) {
          Multiplier::wait_for_previous();
          pending.send();
          pending = own;
        } else {
          own.send();
        }
        if constexpr (F::kStreams) weights_.advance();
        resident_ += stage.bytes;
      });
    }
    if constexpr (kTakesTurns) sync_warp(), barrier_arrive(turn(1 - worker_.index), lane_index() == 0);
    if constexpr (Multiplier::kRunsAhead && kFirst != kEnd) {
      Multiplier::wait_for_all(sums);
      pending.send();
    }
  }

  const K& k_;
  Worker worker_;
  typename F::PatchRing patch_;
  typename F::WeightRing weights_;
  /// The next stage's weights, when they are not streamed.
  u32 resident_ = 0;
};

/// Sends a worker's staged results on their way while it multiplies again.
template <class K>
UPFUSE_INLINE void run_copier(const K& k, int warp) {
  using T = Tiling<K>;
  Worker worker{warp / K::copiers, warp % K::copiers};
  u32 count = 0;
  T::for_each_tile(k, worker.index % K::teams, [&](typename K::Index tile) UPFUSE_INLINED {
#pragma unroll 1
    for (int i = 0; i < T::kJobs && tile < k.tiles(); ++i, ++count) {
      if (K::teams == K::workers || count % 2 == worker.index) k.copy_out(Job<K>(k, worker, tile, T::first_job() + i));
    }
  });
}

template <template <class> class Multiplier, class K>
UPFUSE_INLINE void run_tensor_core_kernel(const K& k) {
  using F = Feeders<K>;
  constexpr int kWorkerWarps = K::workers * K::warps;
  using Team = TensorCoreWorker<K, Multiplier<K>>;
  constexpr int kReports = K::warps * Multiplier<K>::kReporters;
  static_assert((K::weight_slots + K::teams * K::patch_slots) * 16 <= kStagingBarriersAt);
  static_assert(kStagingBarriersAt + K::workers * K::staging_buffers * 16 <= kZeroAt);
  if (thread_index() == 0) {
    F::weight_ring().init(K::bulk_weights ? 1 : 32, K::cluster_blocks * K::teams * kReports);
    for (int team = 0; team < K::teams; ++team)
      F::patch_ring(team).init(K::loader_warps * 32, (K::keeps_patch ? K::workers / K::teams : 1) * kReports);
    if constexpr (Team::kTakesTurns) barrier_init(Team::turn(0), K::warps), barrier_init(Team::turn(1), K::warps);
    if constexpr (!F::kStreams) barrier_init(F::resident_barrier(), K::uses_wgmma ? 1 : K::threads);
    store_shared<4>(shared_memory() + kZeroAt, {as_bits(-0.0f)});
    if constexpr (K::copiers > 0) StagingBuffers<K>::init();
  }
  if constexpr (K::uses_wgmma || K::bulk_weights) publish_shared();
  if constexpr (K::cluster_blocks > 1) {
    sync_cluster();
  } else {
    sync_block();
  }
  if constexpr (!F::kStreams) F::load_all_weights(k);

  const int warp = warp_index();
  if (warp < kWorkerWarps) {
    if constexpr (K::worker_registers > 0) take_registers<K::worker_registers>();
    if (wait_for_previous_kernel()) Team(k, warp).run();
  } else {
    if constexpr (K::worker_registers > 0) give_up_registers<K::feeder_registers>();
    const int feeder = warp - kWorkerWarps - K::workers * K::copiers;
    if (feeder < 0) {
      if constexpr (K::copiers > 0) wait_for_previous_kernel(), run_copier(k, warp - kWorkerWarps);
    } else if (feeder < K::teams * K::loader_warps) {
      F::load_patches(k, feeder / K::loader_warps, feeder % K::loader_warps * 32 + lane_index());
    } else if (feeder == K::teams * K::loader_warps) {
      if constexpr (F::kStreams) F::stream_weights(k);
    }
  }
}

}  // namespace upfuse
