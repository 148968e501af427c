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
  UPFUSE_INLINE void init(int fillers, int readers) const {
    for (int i = 0; i < Slots; ++i) {
      barrier_init(barriers + i * 16, fillers);
      barrier_init(barriers + i * 16 + 8, readers);
    }
  }
};

}  // namespace upfuse
