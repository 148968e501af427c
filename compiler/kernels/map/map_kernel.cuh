#pragma once

// The kernel for ops without a reduction: each thread makes a few vectors of the output.

#include "reducers.cuh"

namespace upfuse {

/// `value(first, lane)` is the result's element `first + lane` in memory order, and goes to `k.offset(first) + lane`.
/// For several results it gives their Floats.
template <class K, class T, int Results, class Value>
UPFUSE_INLINE void map_elements(const K& k, T* const (&outputs)[Results], const Value& value) {
  using Index = typename K::Index;
  // Backwards: it starts with what the kernel ahead has left in the L2 cache, and ends with what the next reads first.
  const Index start = (Index(block_count() - 1 - block_index()) * K::repeats * K::threads + thread_index()) * K::vector;
  // All loads come before any store, so that they are in flight together.
  Floats<Results> values[K::repeats][K::vector];
#pragma unroll
  for (int repeat = 0; repeat < K::repeats; ++repeat) {
    const Index first = smaller(start + repeat * K::threads * K::vector, k.elements() - K::vector);
#pragma unroll
    for (int lane = 0; lane < K::vector; ++lane) values[repeat][lane] = {value(first, lane)};
  }
#pragma unroll
  for (int repeat = 0; repeat < K::repeats; ++repeat) {
    const Index first = start + repeat * K::threads * K::vector;
#pragma unroll
    for (int i = 0; i < Results; ++i) {
      store<K::vector>(outputs[i] + k.offset(first), first < k.elements(),
                       [&](int lane) { return values[repeat][lane].value[i]; });
    }
  }
}

}  // namespace upfuse
