#pragma once

// How a block's warps work together. Producers bring operands into rings of shared memory. Consumers, of `K::warps`
// warps each, multiply them and run the epilogue.

#include "memory.cuh"

namespace upfuse {

/// `count` barriers from `at` on, each of which completes after `arrivals` arrivals.
struct Barriers {
  int at, count, arrivals;
};

/// Where a ring's slots and barriers lie in shared memory. Several copies of it follow each other.
struct RingPlace {
  int slots, slot_bytes, at, filled_at, freed_at;
};

template <class K>
concept Pipelined = requires {
  declared(K::consumers, K::warps, K::ping_pongs, K::cluster_blocks, K::consumer_registers, K::producer_registers);
  declared(K::barriers, K::turns_at, K::patch_ring, K::weight_ring, K::streams_weights, K::bulk_weights);
};

UPFUSE_INLINE u32 barrier_at(int first, int index = 0) { return shared_memory() + first + 8 * index; }

/// Once for the warp, when all its lanes have come. With mma.sync each lane arrives, since racecheck sees those
/// kernels' reads of operands, and orders an access only by its own thread's arrival.
template <class K>
UPFUSE_INLINE void arrive_as_warp(u32 barrier, bool condition = true) {
  if constexpr (K::uses_wgmma) sync_warp();
  barrier_arrive(barrier, (!K::uses_wgmma || lane_index() == 0) && condition);
}

/// A position in a ring of buffers. Each has a barrier for "filled" and one for "freed".
template <RingPlace Place>
struct Ring {
  static constexpr int kSlots = Place.slots, kSlotBytes = Place.slot_bytes;
  static constexpr int kAt = Place.at, kFilledAt = Place.filled_at, kFreedAt = Place.freed_at;
  int copy = 0, slot = 0;
  u32 parity = 0;

  UPFUSE_INLINE u32 data() const { return shared_memory() + kAt + copy * kSlots * kSlotBytes + slot * kSlotBytes; }
  UPFUSE_INLINE u32 filled() const { return barrier_at(kFilledAt, copy * kSlots) + 8 * slot; }
  UPFUSE_INLINE u32 freed() const { return filled() + (kFreedAt - kFilledAt); }
  UPFUSE_INLINE void wait_filled() const { barrier_wait(filled(), parity); }
  UPFUSE_INLINE void wait_freed() const { barrier_wait(freed(), parity ^ 1); }
  UPFUSE_INLINE void advance() {
    parity ^= ++slot == kSlots;
    slot = slot == kSlots ? 0 : slot;
  }
  UPFUSE_INLINE void skip(u32 count) {
    parity ^= (slot + count) / kSlots & 1;
    slot = (slot + count) % kSlots;
  }
};

/// Consumers have the tensor cores in turn, so that one's epilogue hides behind the others' multiplies.
template <class K>
struct PingPong {
  int consumer;
  u32 parity = consumer == 0;

  /// A lane must not hand the turn on before the others have seen it come.
  UPFUSE_INLINE void wait() {
    if constexpr (K::ping_pongs) barrier_wait(barrier_at(K::turns_at, consumer), parity), parity ^= 1, sync_warp();
  }
  /// When its multiplies have been started.
  UPFUSE_INLINE void hand_on(bool condition = true) const {
    if constexpr (K::ping_pongs)
      barrier_arrive(barrier_at(K::turns_at, u32(consumer + 1) % K::consumers), lane_index() == 0 && condition);
  }
};

/// Frees a stage's slots once the tensor cores have read them, which for wgmma is while the next stage runs.
template <class K, class Mma, bool FreesPatches = true>
class DeferredRelease {
 public:
  /// The stage's multiplies have been started. It frees the slots with these barriers; 0 is for none.
  UPFUSE_INLINE void after_stage(u32 patch, u32 weights) {
    if constexpr (Mma::kIsAsync && (FreesPatches || K::streams_weights)) warpgroup_wait<1>(), release(patch_, weights_);
    if constexpr (!Mma::kIsAsync) release(patch, weights);
    patch_ = patch, weights_ = weights;
  }
  template <class Sums>
  UPFUSE_INLINE void after_last_stage(Sums& sums) const {
    if constexpr (Mma::kIsAsync) warpgroup_wait<0>(), Mma::settle(sums), release(patch_, weights_);
  }

  static UPFUSE_INLINE void release(u32 patch, u32 weights) {
    if constexpr (FreesPatches) barrier_arrive(patch, lane_index() < Mma::kArrivingLanes && patch != 0);
    if constexpr (K::cluster_blocks > 1) {
      barrier_arrive_in_block(lane_index(), weights, lane_index() < K::cluster_blocks && weights != 0);
    } else if constexpr (K::streams_weights) {
      barrier_arrive(weights, lane_index() < Mma::kArrivingLanes && weights != 0);
    }
  }

 private:
  u32 patch_ = 0, weights_ = 0;
};

/// By the whole block. One thread does it: the hardware takes a warp's lanes one by one anyway, and more slowly.
template <Pipelined K>
UPFUSE_INLINE void init_barriers() {
  if (thread_index() == 0) {
    for_constants<0, sizeof(K::barriers) / sizeof(Barriers)>([&](auto index) UPFUSE_INLINED {
      constexpr Barriers run = K::barriers[decltype(index)::value];
#pragma unroll
      for (int i = 0; i < run.count; ++i) barrier_init(barrier_at(run.at, i), run.arrivals);
    });
  }
  if constexpr (K::bulk_weights) proxy_fence();
  if constexpr (K::cluster_blocks > 1) {
    sync_cluster();
  } else {
    sync_block();
  }
}

/// Each warp calls one of the two, with its index among its kind. Producers first give registers to the consumers.
template <Pipelined K, class Consume, class Produce>
UPFUSE_INLINE void run_roles(const Consume& consume, const Produce& produce) {
  const int warp = warp_index();
  if (warp < K::consumers * K::warps) {
    if constexpr (K::consumer_registers > 0) take_registers<K::consumer_registers>();
    consume(warp);
  } else {
    if constexpr (K::consumer_registers > 0) give_up_registers<K::producer_registers>();
    produce(warp - K::consumers * K::warps);
  }
}

}  // namespace upfuse
