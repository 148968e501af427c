#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "upfuse/error.h"

namespace upfuse {

enum class DType { Float32, Float16, BFloat16 };

/// Memory order of a tensor of rank 3 and up. Shapes are always N, C, spatial.
enum class Layout { Contiguous, ChannelsLast };

UPFUSE_API const char* name_of(DType dtype);
UPFUSE_API const char* name_of(Layout layout);
UPFUSE_API std::size_t size_of(DType dtype);

/// A tensor on the host: floats in logical (contiguous) order.
struct Tensor {
  std::vector<std::int64_t> shape;
  std::vector<float> values;
  /// The type it has in a file.
  DType dtype = DType::Float32;
};

using Tensors = std::map<std::string, Tensor>;

/// A tensor that a pipeline takes or returns, as it lies in device memory.
struct UPFUSE_API TensorInfo {
  std::string name;
  std::vector<std::int64_t> shape;
  DType dtype = DType::Float32;
  Layout layout = Layout::Contiguous;

  [[nodiscard]] std::int64_t elements() const;
  [[nodiscard]] std::size_t bytes() const;
};

}  // namespace upfuse
