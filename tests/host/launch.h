#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace upfuse::test {

struct HostRegion {
  std::span<const char> bytes;
  bool writable, is_constant;
};

struct HostLaunch {
  int64_t blocks, threads, shared_bytes;
  /// The global memory that the kernel may touch.
  std::vector<HostRegion> regions;
  bool starts_early = false;
};

/// Runs `kernel` once for each thread, a block at a time, each thread on a stack of its own until it has to wait.
/// Throws on a stray access or a deadlock.
void launch_on_host(const HostLaunch& launch, const std::function<void()>& kernel);

}  // namespace upfuse::test
