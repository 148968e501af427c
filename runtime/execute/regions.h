#pragma once

// Checks of the device memory that a caller gives.

#include <span>

#include "runtime/gpu/driver.h"

namespace upfuse::runtime {

struct Region {
  const char* role;
  std::string_view name;
  uintptr_t begin, bytes;
  bool is_written;
  uintptr_t alignment = 16;

  [[nodiscard]] std::string title() const;
};

/// Throws an Error on a null or misaligned pointer, and where what is written overlaps anything.
void check_addresses(std::span<const Region> regions);
/// Asks the driver whether each lies in enough memory on the device. The context must be current.
void check_memory(std::span<const Region> regions, int device, CUstream stream);

}  // namespace upfuse::runtime
