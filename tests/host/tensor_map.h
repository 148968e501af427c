#pragma once

// The copy engine's view of a tensor, on the host.

#include <array>

#include "runtime/execute/kernel_arguments.h"

namespace upfuse::test {

/// It lies in the 128 bytes of a tensor map.
struct HostTensorMap {
  static constexpr size_t kRank = 5;

  char* address;
  std::array<int64_t, kRank> strides;
  std::array<uint32_t, kRank> sizes;
  std::array<uint16_t, kRank> box, steps;
  uint32_t element_bytes, swizzle_bytes;
  bool rounds_to_tf32;

  /// Throws where the driver would refuse.
  static void encode(void* map, const void* address, const runtime::TensorMapShape& shape);

  /// Calls `copy` with each element's address in shared memory and in the tensor, or null where it lies outside.
  void for_each_element(unsigned shared, std::array<int, kRank> corner,
                        llvm::function_ref<void(unsigned, char*)> copy) const;
};

/// Where the 16 bytes at `address` lie in rows that are swizzled over `width` bytes, or over none.
inline unsigned swizzled(unsigned address, unsigned width) {
  return width == 0 ? address : address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

}  // namespace upfuse::test
