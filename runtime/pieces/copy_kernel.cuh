#pragma once

// Many strided copies in one launch, for the windows of streams and tiles.

#include "primitives.cuh"

namespace upfuse {

// runtime/pieces/view.h and copier.cpp have the same two structs.
struct Copy {
  char* target;
  /// Null for zeros.
  const char* source;
  u64 bytes, rows, target_pitch, source_pitch;
};

template <int Count>
struct Copies {
  u64 blocks_each;
  Copy copies[Count];
};

/// A thread loads 16 bytes before it stores any, so that narrow units wait for memory no more often than wide ones.
template <int Bytes>
UPFUSE_INLINE void copy_in_units(const Copy& copy, u64 thread, u64 threads) {
  constexpr int kBatch = 16 / Bytes;
  struct alignas(Bytes) Unit {
    u16 halves[Bytes / 2];
  };
  const u64 per_row = copy.bytes / Bytes, rows_ahead = threads / per_row, columns_ahead = threads % per_row;
  for (u64 row = thread / per_row, column = thread % per_row; row < copy.rows;) {
    Unit units[kBatch] = {};
    Unit* targets[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (row < copy.rows) {
        targets[i] = reinterpret_cast<Unit*>(copy.target + row * copy.target_pitch) + column;
        if (copy.source != nullptr)
          units[i] = reinterpret_cast<const Unit*>(copy.source + row * copy.source_pitch)[column];
      }
      row += rows_ahead;
      column += columns_ahead;
      if (column >= per_row) column -= per_row, ++row;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (targets[i] != nullptr) *targets[i] = units[i];
    }
  }
}

template <int Count>
UPFUSE_INLINE void run_copy_kernel(const Copies<Count>& all) {
  const u32 blocks = all.blocks_each;
  const Copy& copy = all.copies[blockIdx.x / blocks];
  const u64 thread = u64{blockIdx.x % blocks} * blockDim.x + threadIdx.x, threads = u64{blocks} * blockDim.x;
  const u64 alignment = reinterpret_cast<u64>(copy.target) | reinterpret_cast<u64>(copy.source) | copy.bytes |
                        copy.target_pitch | copy.source_pitch;
#if __CUDA_ARCH__ >= 900
  let_next_kernel_start();
  if (!wait_for_previous_kernel()) return;
#endif
  if (alignment % 16 == 0) {
    copy_in_units<16>(copy, thread, threads);
  } else if (alignment % 4 == 0) {
    copy_in_units<4>(copy, thread, threads);
  } else {
    copy_in_units<2>(copy, thread, threads);
  }
}

}  // namespace upfuse
