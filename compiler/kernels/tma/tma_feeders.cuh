#pragma once

// Where operands come from. One thread asks the copy engine for patches, and another for weights.
//
// A patch has a row of `K::chunk_bytes` of input channels for each pixel, swizzled. A stage holds the weights of one
// tap for those channels, as [16 bytes of input channels][output channel][16 bytes].

#include "ring.cuh"
#include "tma_jobs.cuh"

namespace upfuse {

/// Shared memory holds patches, the two workers' slices, stages, and the barriers of all those.
template <class K>
struct TmaMemory {
  static constexpr int kElementBytes = sizeof(typename K::Operand);
  static constexpr int kPitch = K::boxes * K::box_width;
  static constexpr int kPatchBytes = ceil_div(K::patch_height * kPitch * K::chunk_bytes, 1024) * 1024;
  static constexpr int kStageBytes = TmaJob<K>::kChannels * K::chunk_bytes;
  static constexpr int kChunks = ceil_div(K::group_inputs * kElementBytes, K::chunk_bytes);
  /// A slice's buffer has a place for each staged operand, which a result then takes.
  static constexpr int kPlaceBytes = K::slice * TmaJob<K>::kChannels * kElementBytes;
  static constexpr int kSliceBytes = larger(K::staged_operands, K::staged_results) * kPlaceBytes;
  static constexpr int kSlicesAt = K::patch_slots * kPatchBytes;
  static constexpr int kStagesAt = kSlicesAt + 2 * K::slice_slots * kSliceBytes;
  static constexpr int kBarriersAt = kStagesAt + K::weight_slots * kStageBytes;

  using Patches = Ring<K::patch_slots, kPatchBytes>;
  using Stages = Ring<K::weight_slots, kStageBytes>;
  using Slices = Ring<K::slice_slots, kSliceBytes>;

  static UPFUSE_INLINE u32 barriers(int earlier_slots) { return shared_memory() + kBarriersAt + 16 * earlier_slots; }
  /// A worker waits here until the other has started all multiplies of its job.
  static UPFUSE_INLINE u32 turn(int worker) { return barriers(0) + 8 * worker; }
  static UPFUSE_INLINE Patches patches() { return {barriers(1), shared_memory()}; }
  static UPFUSE_INLINE Stages stages() { return {barriers(1 + K::patch_slots), shared_memory() + kStagesAt}; }
  static UPFUSE_INLINE Slices slices(int worker) {
    return {barriers(1 + K::patch_slots + K::weight_slots + worker * K::slice_slots),
            shared_memory() + kSlicesAt + worker * K::slice_slots * kSliceBytes};
  }

  /// By the whole block. One thread fills a slot, and a worker's four warps free it.
  static UPFUSE_INLINE void init_barriers() {
    const int thread = thread_index();
    if (thread == 0) barrier_init(turn(0), 4), barrier_init(turn(1), 4), patches().init(1, 4);
    if (thread == 32) stages().init(1, 4 * K::cluster_blocks);
    if (thread == 64) slices(0).init(1, 4), slices(1).init(1, 4);
    publish_shared();
    K::cluster_blocks > 1 ? sync_cluster() : sync_block();
  }
};

template <class K>
UPFUSE_INLINE void feed_patches(const K& k) {
  using M = TmaMemory<K>;
  constexpr int kBoxBytes = K::patch_height * K::box_width * K::chunk_bytes;
  constexpr Int3 step = K::step;
  typename M::Patches ring = M::patches();
  bool has_waited = false;
#pragma unroll 1
  for (u32 index = block_index(); index < TmaJob<K>::count(k); index += block_count()) {
    const TmaJob<K> job(k, index);
#pragma unroll 1
    for (int patch = K::phase_at(job.phase).first_patch; patch < K::phase_at(job.phase).end_patch; ++patch) {
      const Int3 corner = job.first_cell * step + K::patch_at(patch).offset;
      // Copies stay where they are written, so here the wait may follow the first job's divisions.
      if (!has_waited) has_waited = wait_for_previous_kernel();
#pragma unroll 1
      for (int chunk = 0; chunk < M::kChunks; ++chunk, ring.advance()) {
        const int c = job.group * K::group_inputs + chunk * (K::chunk_bytes / M::kElementBytes);
        ring.wait_freed();
        barrier_expect(ring.filled(), K::boxes * kBoxBytes);
#pragma unroll
        for (int box = 0; box < K::boxes; ++box)
          load_box(ring.data() + box * kBoxBytes, k.input(),
                   {c, corner.w + box * K::box_width * step.w, corner.h, corner.d, job.n}, ring.filled());
      }
    }
  }
}

/// The weights are packed in the order of their use.
template <class K>
UPFUSE_INLINE void feed_weights(const K& k) {
  using M = TmaMemory<K>;
  typename M::Stages ring = M::stages();
  const u32 end = K::keeps_weights ? block_index() + 1 : TmaJob<K>::count(k);
#pragma unroll 1
  for (u32 index = block_index(); index < end; index += block_count()) {
    const TmaJob<K> job(k, index);
    const PhaseEntry phase = K::phase_at(job.phase);
    const char* source = static_cast<const char*>(k.weights()) +
                         (i64(job.channel_tile) * K::taps + phase.first_tap) * M::kChunks * M::kStageBytes;
#pragma unroll 1
    for (int left = (phase.end_tap - phase.first_tap) * M::kChunks; left > 0; --left, source += M::kStageBytes) {
      ring.wait_freed();
      if constexpr (K::cluster_blocks > 1) {
        bulk_load_with_cluster<K::cluster_blocks>(ring.data(), source, M::kStageBytes, ring.filled());
      } else {
        bulk_load(ring.data(), source, M::kStageBytes, ring.filled());
      }
      ring.advance();
    }
  }
  if constexpr (K::cluster_blocks > 1) ring.wait_until_all_freed();
}

}  // namespace upfuse
