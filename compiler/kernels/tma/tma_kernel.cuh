#pragma once

// A convolution whose operands the copy engine brings. A job is one matrix product, with 64 output channels as its rows
// and the tile's cells as its columns, and each tap reads a patch from another starting row. Two workers of four warps
// take turns at the tensor cores, so one's epilogue hides behind the other's multiplies.

#include "tma_epilogue.cuh"

namespace upfuse {

template <class K>
class TmaWorker {
 public:
  UPFUSE_INLINE TmaWorker(const K& k, int warp)
      : k_(k), worker_(warp / 4), warp_(warp % 4), slices_(M::slices(worker_)) {}

  UPFUSE_INLINE void run() {
    u32 index = block_index(), lap = 1 - worker_;
    if (worker_ == 1) skip(index);
    if (!wait_for_previous_kernel()) return;
#pragma unroll 1
    for (; index < Job::count(k_); skip(index), lap ^= 1) {
      const Job job(k_, index);
      float sums[Job::kCells / 2];
      start_with_bias(job, sums);
      barrier_wait(M::turn(worker_), lap);
      // A phase may have no taps. Lane 0 must not pass the turn on before the others have seen it.
      sync_warp();
      multiply(K::phase_at(job.phase), sums);
      if (job.exists(k_)) Slice<K>(k_, job, warp_).run(sums, slices_);
      index += block_count();
    }
  }

 private:
  using M = TmaMemory<K>;
  using Job = TmaJob<K>;
  using Sums = float[Job::kCells / 2];

  /// Steps over a job of the other worker.
  UPFUSE_INLINE void skip(u32& index) {
    const PhaseEntry& phase = K::phase_at(Job(k_, index).phase);
    patches_.skip((phase.end_patch - phase.first_patch) * M::kChunks);
    if constexpr (!K::keeps_weights) stages_.skip((phase.end_tap - phase.first_tap) * M::kChunks);
    index += block_count();
  }

  UPFUSE_INLINE void start_with_bias(const Job& job, Sums& sums) const {
    const Slice<K> first(k_, job, warp_);
    const float biases[] = {k_.bias(first.spot(0)), k_.bias(first.spot(2))};
#pragma unroll
    for (int i = 0; i < Job::kCells / 2; ++i) {
      sums[i] = biases[first.half_of(i)];
      pin(sums[i]);
    }
  }

  /// Rows of `K::chunk_bytes`, swizzled. A group of 8 is a row of the tile, or a piece of its only one.
  static UPFUSE_INLINE u64 patch_descriptor(u32 address) {
    constexpr u64 kSwizzle = K::chunk_bytes == 128 ? 1 : K::chunk_bytes == 64 ? 2 : 3;
    constexpr u64 kGroupBytes = (K::tile.h > 1 ? M::kPitch : 8) * K::chunk_bytes;
    return kSwizzle << 62 | kGroupBytes / 16 << 32 | (1 << 16 | (address & 0x3ffff) / 16);
  }
  static UPFUSE_INLINE u64 stage_descriptor(u32 address) {
    return u64(128 / 16) << 32 | (Job::kChannels << 16 | (address & 0x3ffff) / 16);
  }

  UPFUSE_INLINE void multiply(const PhaseEntry& phase, Sums& sums) {
    if constexpr (K::keeps_weights) stages_ = M::stages();
    // The barriers of what the multiplies under way still read; 0 for none.
    u32 busy_patch = 0, busy_stage = 0;
    const auto release = [&] {
      barrier_arrive(busy_patch, lane_index() == 0 && busy_patch != 0);
      if constexpr (K::cluster_blocks > 1) {
        barrier_arrive_in_block(lane_index(), busy_stage, lane_index() < K::cluster_blocks && busy_stage != 0);
      } else if constexpr (!K::keeps_weights) {
        barrier_arrive(busy_stage, lane_index() == 0 && busy_stage != 0);
      }
    };
#pragma unroll 1
    for (int index = phase.first_patch; index < phase.end_patch; ++index) {
      const PatchEntry patch = K::patch_at(index);
#pragma unroll 1
      for (int chunk = 0; chunk < M::kChunks; ++chunk, patches_.advance()) {
        patches_.wait_filled();
#pragma unroll 1
        for (int tap = patch.first_tap; tap < patch.end_tap; ++tap, stages_.advance()) {
          const u32 pixels = patches_.data() + K::row_of_tap(tap) * K::chunk_bytes;
          stages_.wait_filled();
          warpgroup_fence();
#pragma unroll
          for (int at = 0; at < K::chunk_bytes; at += 32) {
            WarpgroupMultiply<typename K::Operand, Job::kCells>::run(
                sums, stage_descriptor(stages_.data()) + at * Job::kChannels / 16, patch_descriptor(pixels) + at / 16);
          }
          warpgroup_commit();
          warpgroup_wait<1>();
          release();
          busy_patch = tap == patch.end_tap - 1 ? patches_.freed() : 0;
          busy_stage = stages_.freed();
        }
      }
    }
    barrier_arrive(M::turn(1 - worker_), lane_index() == 0);
    warpgroup_wait<0>();
#pragma unroll
    for (float& sum : sums) pin(sum);
    release();
  }

  const K& k_;
  int worker_, warp_;
  typename M::Patches patches_ = M::patches();
  typename M::Stages stages_ = M::stages();
  typename M::Slices slices_;
};

/// Each part gets as far as it can before it waits for the kernel ahead. Weights are no result of that.
template <class K>
UPFUSE_INLINE void run_tma_kernel(const K& k) {
  constexpr int kWorkerWarps = 8;
  if (thread_index() == (kWorkerWarps + 1) * 32) prefetch_map(k.input());
  TmaMemory<K>::init_barriers();
  const int warp = warp_index();
  if (warp < kWorkerWarps) {
    take_registers<232>();
    return TmaWorker<K>(k, warp).run();
  }
  give_up_registers<40>();
  if (lane_index() > 0) return;
  if (warp == kWorkerWarps) return feed_weights(k);
  if (warp == kWorkerWarps + 1) return feed_patches(k);
  if constexpr (K::slice_slots > 0) run_porter(k, warp - kWorkerWarps - 2);
}

}  // namespace upfuse
