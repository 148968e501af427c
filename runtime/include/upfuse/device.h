#pragma once

#include <memory>
#include <optional>

#include "upfuse/tensor.h"

struct CUstream_st;

namespace upfuse {

/// A cudaStream_t or a CUstream.
using Stream = CUstream_st*;

/// Why no GPU can be used; empty when one can.
UPFUSE_API std::optional<std::string> why_no_gpu();

/// Waits for all work on a GPU, which is as in Options. Unlike CUDA's own call, it spoils no capture that upfuse has
/// under way in another thread.
UPFUSE_API void wait_for_device(int device = -1);

/// A tensor in device memory, for programs that have no CUDA code of their own.
class UPFUSE_API DeviceTensor {
 public:
  /// `device` is as in Options.
  explicit DeviceTensor(TensorInfo info, int device = -1);
  /// Converts `contents` to the type and layout of `info`.
  DeviceTensor(TensorInfo info, const Tensor& contents, int device = -1);
  DeviceTensor(DeviceTensor&& other) noexcept;
  DeviceTensor& operator=(DeviceTensor&& other) noexcept;
  ~DeviceTensor();

  [[nodiscard]] const TensorInfo& info() const;
  [[nodiscard]] void* data() const;
  /// Takes the values and the shape of `contents`. Its memory moves only if it has to grow. Waits for the device.
  void upload(const Tensor& contents);
  /// For an output at other dims, with the shape that Spec::outputs gives. The values are lost; memory is as above.
  void resize(const std::vector<std::int64_t>& shape);
  /// Waits for all work on the device first.
  [[nodiscard]] Tensor download() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace upfuse
