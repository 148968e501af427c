#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "upfuse/error.h"

namespace upfuse {

/// What was found of one thing that upfuse may need.
struct Finding {
  std::string subject;
  bool usable;
  /// Its version and place, or else the cause and the remedy.
  std::string text;
};

/// Opens the driver, each GPU, NVRTC and cuDNN, and tries to write to the cache.
UPFUSE_API std::vector<Finding> diagnose();

struct CacheStatus {
  std::string directory;
  std::uint64_t entries = 0, bytes = 0, max_bytes = 0;
};

UPFUSE_API CacheStatus cache_status();
/// Removes the entries, tuning included, and no other file.
UPFUSE_API void clear_cache();

}  // namespace upfuse
