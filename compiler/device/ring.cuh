#pragma once

#include "primitives.cuh"

namespace upfuse {

/// A position in a ring of buffers. Each has a barrier for "filled" and one for "free".
template <int Slots, int SlotBytes>
struct Ring {
  u32 barriers, memory;
  int slot = 0;
  u32 lap = 0;

  UPFUSE_INLINE u32 data() const { return memory + slot * SlotBytes; }
  UPFUSE_INLINE u32 filled() const { return barriers + slot * 16; }
  UPFUSE_INLINE u32 freed() const { return filled() + 8; }
  UPFUSE_INLINE void wait_filled() const { barrier_wait(filled(), lap); }
  UPFUSE_INLINE void wait_freed() const { barrier_wait(freed(), lap ^ 1); }
  UPFUSE_INLINE void advance() {
    lap ^= ++slot == Slots;
    slot = slot == Slots ? 0 : slot;
  }
  UPFUSE_INLINE void skip(u32 count) {
    lap ^= (slot + count) / Slots & 1;
    slot = (slot + count) % Slots;
  }
  /// In a cluster, a block must outlive the other blocks' arrivals at its barriers.
  UPFUSE_INLINE void wait_until_all_freed() {
    for (int i = 0; i < Slots; ++i, advance()) wait_freed();
  }
  /// By one thread. With a barrier for each lane, the hardware would take them one by one, and slowly.
  UPFUSE_INLINE void init(int fillers, int readers) const {
    for (int i = 0; i < Slots; ++i) {
      barrier_init(barriers + i * 16, fillers);
      barrier_init(barriers + i * 16 + 8, readers);
    }
  }
};

/// Each of a cluster's blocks calls this, and loads its share of the bytes for all.
template <int Blocks>
UPFUSE_INLINE void bulk_load_with_cluster(u32 target, const char* source, int bytes, u32 barrier) {
  const int share = bytes / Blocks, first = block_index() % Blocks * share;
  barrier_expect(barrier, bytes);
  bulk_load_to_cluster(target + first, source + first, share, barrier, Blocks);
}

}  // namespace upfuse
