#pragma once

#include <mutex>

#include "compiler/kernels/kernel_code.h"
#include "runtime/gpu/cudnn_api.h"
#include "runtime/gpu/driver.h"

namespace upfuse::runtime {

/// Equal for calls that are equal for all dims.
std::string describe(const compiler::CudnnCall& call);

/// One cuDNN step of a plan. A transposed convolution is cuDNN's backward-data convolution.
/// The context must be current during every call.
class CudnnConvolution {
 public:
  /// Times cuDNN's likeliest engines at `dims`, unless the cache remembers the fastest.
  CudnnConvolution(const Context& context, compiler::CudnnCall call, const Ints& dims);

  size_t workspace_bytes(const Ints& dims);
  /// `tensors` are the input, the weights and the output.
  void run(const Ints& dims, void* const* tensors, std::span<char> workspace, CUstream stream);

 private:
  struct Engine {
    Descriptor plan;
    size_t workspace_bytes;
  };

  [[nodiscard]] Descriptor graph_for(const Ints& dims) const;
  /// The usable configurations, the likeliest first.
  [[nodiscard]] std::vector<Descriptor> configurations(const Ints& dims) const;
  [[nodiscard]] std::optional<Engine> build(const Descriptor& configuration) const;
  [[nodiscard]] std::optional<size_t> fastest(const Context& context, const std::vector<Descriptor>& candidates) const;
  const Engine& engine_for(const Ints& dims);
  void execute(const Engine& engine, void* const* tensors, void* workspace, CUstream stream) const;

  compiler::CudnnCall call_;
  Ints tuned_dims_;
  Handle handle_;
  /// A handle has one stream at a time.
  std::mutex mutex_;
  std::map<Ints, Engine> engines_;
};

}  // namespace upfuse::runtime
