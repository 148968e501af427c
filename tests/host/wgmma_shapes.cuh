#pragma once

// Stands in for the generated header of this name.

#include "primitives.cuh"

namespace upfuse {

template <class T, int Columns>
struct WarpgroupMultiply {
  static_assert(Columns % 8 == 0 && Columns <= 256);
  static void run(float* d, u64 a, u64 b) { host_queue_multiply(kOperand<T>, Columns, d, a, b); }
};

}  // namespace upfuse
