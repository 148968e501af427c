#pragma once

#include "runtime/execute/module.h"
#include "runtime/gpu/graphs.h"
#include "upfuse/weight_watch.h"

namespace upfuse::runtime {

/// Hashes device memory, and does some work if it has changed. The GPU decides that alone, within a CUDA graph.
class ChangeDetector {
 public:
  /// `work` is called once, and what it queues is captured. The first check counts as a change.
  ChangeDetector(const Context& context, std::span<const DeviceRange> ranges, llvm::function_ref<void(CUstream)> work);
  ChangeDetector(const ChangeDetector&) = delete;
  ChangeDetector& operator=(const ChangeDetector&) = delete;
  ~ChangeDetector();

  /// Checks take turns, whatever their streams.
  void queue_check(CUstream stream) const;
  /// Whether the GPU has met a change since this was last asked. It does not wait.
  [[nodiscard]] bool has_met_change() const;

 private:
  /// What must be destroyed while the context is current.
  struct Loaded {
    std::optional<Module> module;
    Owned<void*> has_changed{nullptr, nullptr};
    Owned<CUgraph> graph{nullptr, nullptr};
    Owned<CUgraphExec> executable{nullptr, nullptr};
  };

  Context context_;
  /// A tally of the blocks, and then the pieces.
  DeviceMemory table_;
  Loaded loaded_;
};

}  // namespace upfuse::runtime
