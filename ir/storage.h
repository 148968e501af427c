#pragma once

// How tensors lie in memory: element types and strides.

#include "ir/size.h"
#include "upfuse/tensor.h"

namespace upfuse {

float load_element(const void* data, int64_t index, DType dtype);
/// Rounds to nearest, ties to even.
void store_element(void* data, int64_t index, DType dtype, float value);
float round_to(DType dtype, float value);
/// Rounds the values to `dtype` and makes that the tensor's type.
void convert(Tensor& tensor, DType dtype);

/// Throws the Error for a weight with a finite value that `dtype` cannot hold.
[[noreturn]] void refuse_overflow(const std::string& name, DType dtype);
/// Rounds a value of that weight, or throws that Error.
float round_weight(const std::string& name, DType dtype, float value);

/// The axes from the slowest in memory to the fastest.
std::vector<int> memory_order(int rank, Layout layout);
Shape strides_of(const Shape& shape, Layout layout);
Ints strides_of(const Ints& shape, Layout layout = Layout::Contiguous);

/// Writes `tensor` to `memory` in the type and layout of `info`.
void encode(const Tensor& tensor, const TensorInfo& info, void* memory);
Tensor decode(const void* memory, const TensorInfo& info);

}  // namespace upfuse
