#pragma once

// Runs pipelines on tensors in host memory, from many threads at once.

#include <mutex>

#include "runtime/gpu/driver.h"
#include "upfuse/pipeline.h"

namespace upfuse::onnx {

/// A lane is a stream with device memory of its own. There are as many as runs have overlapped.
class Lanes {
 public:
  explicit Lanes(int device) : context_(device) {}
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes();

  /// The data has the types and shapes that the spec gives for `dims`. It returns once the outputs are there.
  void run(const Pipeline& pipeline, const Dims& dims, std::span<const void* const> inputs,
           std::span<void* const> outputs);

 private:
  struct Lane {
    runtime::Owned<CUstream> stream;
    runtime::DeviceMemory memory;
  };

  Lane take();

  runtime::Context context_;
  std::mutex mutex_;
  std::vector<Lane> idle_;
};

}  // namespace upfuse::onnx
