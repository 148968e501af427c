#pragma once

// A convolution whose job is one matrix product, with 64 output channels as its rows and the tile's cells as its
// columns. That is as wide as wgmma gets for any number of channels. The copy engine brings the operands, a stage holds
// the weights of one tap and one chunk, and two consumers ping-pong.

#include "tensor_copies.cuh"
#include "tensor_copy_store.cuh"
#include "tma_jobs.cuh"
#include "weights.cuh"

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
concept TmaKernel = CopiesPatches<K> && CopiesSubtiles<K> && requires(const K& k, const Spot& at) {
  declared(K::groups, K::group_outputs, k.batch(), k.output_size(), K::cell, K::step, K::tile, K::rotates_phases);
  declared(K::phase_at(0), K::patch_at(0), K::row_of_tap(0), K::taps, K::partial_reductions, k.bias(at), k.weights());
};

template <class K>
class TmaConsumer {
 public:
  UPFUSE_INLINE TmaConsumer(const K& k, int warp) : k_(k), warp_(warp % 4), turn_{warp / 4}, subtiles_{warp / 4} {}

  UPFUSE_INLINE void run() {
    u32 index = block_index();
    if (turn_.consumer == 1) skip(index);
    if (!wait_for_previous_kernel()) return;
#pragma unroll 1
    for (; index < Job::count(k_); skip(index)) {
      const Job job(k_, index);
      Sums sums;
      start_with_bias(job, sums);
      turn_.wait();
      multiply(K::phase_at(job.phase), sums);
      if (job.exists()) run_epilogue(job, sums);
      index += block_count();
    }
  }

 private:
  using Job = TmaJob<K>;
  using Sums = float[1][Job::kCells / 2];

  /// Steps over a job of the other consumer.
  UPFUSE_INLINE void skip(u32& index) {
    const PhaseEntry& phase = K::phase_at(Job(k_, index).phase);
    patches_.skip((phase.end_patch - phase.first_patch) * K::chunks);
    if constexpr (K::streams_weights) stages_.skip((phase.end_tap - phase.first_tap) * K::chunks);
    index += block_count();
  }

  UPFUSE_INLINE void start_with_bias(const Job& job, Sums& sums) const {
    const Subtile<K> first{k_, job, warp_};
    const float biases[] = {k_.bias(first.template spot<Whole>(0, 0, 0)), k_.bias(first.template spot<Whole>(0, 0, 1))};
#pragma unroll
    for (int i = 0; i < Job::kCells / 2; ++i) sums[0][accumulator_index(i % 2, i / 2)] = biases[i % 2];
    Wgmma::settle(sums);
  }

  UPFUSE_INLINE void multiply(const PhaseEntry& phase, Sums& sums) {
    constexpr int kUnitBytes = Job::kChannels * 16;
    if constexpr (!K::streams_weights) stages_ = {};
    DeferredRelease<K, Wgmma> slots;
#pragma unroll 1
    for (int index = phase.first_patch; index < phase.end_patch; ++index) {
      const PatchEntry patch = K::patch_at(index);
#pragma unroll 1
      for (int chunk = 0; chunk < K::chunks; ++chunk, patches_.advance()) {
        patches_.wait_filled();
#pragma unroll 1
        for (int tap = patch.first_tap; tap < patch.end_tap; ++tap, stages_.advance()) {
          const u32 pixels = patches_.data() + K::row_of_tap(tap) * TensorCopies<K>::kRowBytes;
          stages_.wait_filled();
          warpgroup_fence();
#pragma unroll
          for (int unit = 0; unit < K::chunk_units; unit += 2) {
            WarpgroupMultiply<typename K::Operand, Job::kCells>::run(
                sums[0], plain_matrix(stages_.data(), unit * kUnitBytes, kUnitBytes),
                TensorCopies<K>::matrix(pixels, unit * 16));
          }
          warpgroup_commit();
          slots.after_stage(tap == patch.end_tap - 1 ? patches_.freed() : 0, stages_.freed());
        }
      }
    }
    turn_.hand_on();
    slots.after_last_stage(sums);
  }

  UPFUSE_INLINE void run_epilogue(const Job& job, const Sums& sums) {
    using S = Subtile<K>;
    constexpr bool kCopies = K::subtile_ring.slots > 0;
    S subtile{k_, job, warp_};
    for_constants<0, S::kCount>([&](auto index) UPFUSE_INLINED {
      if constexpr (kCopies) subtiles_.wait_filled();
      subtile.index = index.value;
      subtile.buffer = subtiles_.data();
      k_.epilogue(subtile, Fragment<S>::of([&](int row, int phase, int column) {
                    return sums[0][accumulator_index(column, 2 * (decltype(index)::value * S::kRows + row) + phase)];
                  }));
      if constexpr (kCopies) proxy_fence(), arrive_as_warp<K>(subtiles_.freed()), subtiles_.advance();
    });
  }

  const K& k_;
  int warp_;
  PingPong<K> turn_;
  Ring<K::patch_ring> patches_;
  Ring<K::weight_ring> stages_;
  Ring<K::subtile_ring> subtiles_;
};

template <class K>
UPFUSE_INLINE void copy_patches(const K& k) {
  Ring<K::patch_ring> ring;
  bool has_waited = false;
  for_own_share(TmaJob<K>::count(k), [&](u32 index) UPFUSE_INLINED {
    constexpr Int3 step = K::step;
    const TmaJob<K> job(k, index);
#pragma unroll 1
    for (int patch = K::phase_at(job.phase).first_patch; patch < K::phase_at(job.phase).end_patch; ++patch) {
      const Int3 corner = job.first.place * step + K::patch_at(patch).offset;
      // Copies stay where they are written, so here the wait may follow the first job's divisions.
      if (!has_waited) has_waited = wait_for_previous_kernel();
      TensorCopies<K>::copy(k, ring, job.first.n, corner, job.group);
    }
  });
}

/// Resident weights have a slot for each stage, and are sent for the block's first job alone.
template <class K>
UPFUSE_INLINE void send_weights(const K& k) {
  constexpr int kStageBytes = K::weight_ring.slot_bytes;
  WeightStream<K> stream;
  for_own_share(K::streams_weights ? TmaJob<K>::count(k) : block_index() + 1, [&](u32 index) UPFUSE_INLINED {
    const TmaJob<K> job(k, index);
    const PhaseEntry phase = K::phase_at(job.phase);
    const char* source = static_cast<const char*>(k.weights()) +
                         (i64(job.channel_tile) * K::taps + phase.first_tap) * K::chunks * kStageBytes;
#pragma unroll 1
    for (int left = (phase.end_tap - phase.first_tap) * K::chunks; left > 0; --left) stream.send(source, kStageBytes);
  });
  stream.finish();
}

/// Each role gets as far as it can before it waits for the kernel ahead.
template <TmaKernel K>
UPFUSE_INLINE void run_tma_kernel(const K& k) {
  if (thread_index() == (K::consumers * K::warps + 1) * 32) prefetch_map(*k.input_frame(0).map);
  init_barriers<K>();
  const auto consume = [&](int warp) UPFUSE_INLINED { TmaConsumer<K>(k, warp).run(); };
  run_roles<K>(consume, [&](int warp) UPFUSE_INLINED {
    if (warp == 0) return send_weights(k);
    if (lane_index() > 0) return;
    if (warp == 1) return copy_patches(k);
    if constexpr (K::subtile_ring.slots > 0)
      copy_subtiles<K>(warp - 2, SubtileWalk<K>{k, u32(block_index() + (warp - 2) * block_count())});
  });
}

}  // namespace upfuse
