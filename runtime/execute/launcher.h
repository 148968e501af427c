#pragma once

#include "runtime/execute/executable.h"
#include "upfuse/pipeline.h"

namespace upfuse::runtime {

/// Runs an executable on memory that it does not trust, and lends it a workspace. A warm run allocates nothing.
class Launcher {
 public:
  explicit Launcher(const Executable& executable);

  /// Grows the workspace of its own to at least `bytes`.
  void reserve(size_t bytes);
  /// `launching` is as in Arguments.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs, CUstream stream,
           const RunOptions& options, Seconds* launching = nullptr);

 private:
  /// Runs that share the workspace take turns, whatever their streams.
  void launch_in_turn(const Arguments& arguments, CUstream stream);

  const Executable& executable_;
  std::mutex mutex_;
  DeviceMemory workspace_;
  Event last_run_;
  std::optional<unsigned long long> last_stream_;
};

}  // namespace upfuse::runtime
