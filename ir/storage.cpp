#include "ir/storage.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/parallel.h"
#include "ir/text.h"

namespace upfuse {
namespace {

// Written out because llvm::APFloat takes minutes on a gigabyte, and not every compiler has _Float16.
uint16_t to_half(float value) {
  const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (std::isnan(value)) return 0x7e00;
  if (size >= 65520.0F) return sign | 0x7c00;
  if (size < 0x1p-14F) return sign | static_cast<uint16_t>(std::lrint(size * 0x1p24F));
  const auto bits = std::bit_cast<uint32_t>(size) - (112U << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

float from_half(uint16_t bits) {
  const uint32_t size = bits & 0x7fff;
  const float value = size < 0x400 ? static_cast<float>(size) * 0x1p-24F
                                   : std::bit_cast<float>((size << 13) + ((size >= 0x7c00 ? 224U : 112U) << 23));
  return bits == size ? value : -value;
}

uint16_t to_bits(DType dtype, float value) {
  if (dtype == DType::Float16) return to_half(value);
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float from_bits(DType dtype, uint16_t bits) {
  if (dtype == DType::Float16) return from_half(bits);
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

/// Calls `visit(logical index, memory index)` for every element.
template <class Visit>
void for_each_element(const TensorInfo& info, const Visit& visit) {
  const bool transposed = info.layout == Layout::ChannelsLast && info.shape.size() > 2;
  const int64_t channels = transposed ? info.shape[1] : 1;
  const int64_t plane = transposed ? product(std::span(info.shape).subspan(2)) : info.elements();
  parallel_for(info.elements() / channels, kElementGrain / channels, [&](int64_t begin, int64_t end) {
    int64_t sample = begin / plane;
    int64_t place = begin % plane;
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      for (int64_t c = 0; c < channels; ++c) visit((sample * channels + c) * plane + place, pixel * channels + c);
      if (++place == plane) place = 0, ++sample;
    }
  });
}

}  // namespace

const char* name_of(DType dtype) {
  return dtype == DType::Float32 ? "float32" : dtype == DType::Float16 ? "float16" : "bfloat16";
}
const char* name_of(Layout layout) { return layout == Layout::Contiguous ? "contiguous" : "channels_last"; }
size_t size_of(DType dtype) { return dtype == DType::Float32 ? 4 : 2; }

int64_t TensorInfo::elements() const { return product(shape); }
size_t TensorInfo::bytes() const { return elements() * size_of(dtype); }

float load_element(const void* data, int64_t index, DType dtype) {
  if (dtype == DType::Float32) {
    float value = 0;
    std::memcpy(&value, static_cast<const char*>(data) + index * 4, 4);
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(data) + index * 2, 2);
  return from_bits(dtype, bits);
}

void store_element(void* data, int64_t index, DType dtype, float value) {
  if (dtype == DType::Float32) {
    std::memcpy(static_cast<char*>(data) + index * 4, &value, 4);
  } else {
    const uint16_t bits = to_bits(dtype, value);
    std::memcpy(static_cast<char*>(data) + index * 2, &bits, 2);
  }
}

float round_to(DType dtype, float value) {
  return dtype == DType::Float32 ? value : from_bits(dtype, to_bits(dtype, value));
}

void convert(Tensor& tensor, DType dtype) {
  tensor.dtype = dtype;
  if (dtype == DType::Float32) return;
  parallel_for(std::ssize(tensor.values), kElementGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) tensor.values[i] = round_to(dtype, tensor.values[i]);
  });
}

void refuse_overflow(const std::string& name, DType dtype) {
  fail("weight ", quote(name), " has a value that is too large for ", name_of(dtype),
       dtype == DType::Float16 ? "; use bfloat16 or float32" : "");
}

float round_weight(const std::string& name, DType dtype, float value) {
  const float rounded = round_to(dtype, value);
  if (std::isinf(rounded) && !std::isinf(value)) refuse_overflow(name, dtype);
  return rounded;
}

std::vector<int> memory_order(int rank, Layout layout) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (layout == Layout::ChannelsLast && rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Shape strides_of(const Shape& shape, Layout layout) {
  const std::vector<int> order = memory_order(static_cast<int>(shape.size()), layout);
  Shape strides(shape.size());
  Size stride = 1;
  for (const int axis : llvm::reverse(order)) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return strides;
}

Ints strides_of(const Ints& shape, Layout layout) {
  return hints(strides_of(Shape(shape.begin(), shape.end()), layout));
}

void encode(const Tensor& tensor, const TensorInfo& info, void* memory) {
  for_each_element(info, [&](int64_t from, int64_t to) { store_element(memory, to, info.dtype, tensor.values[from]); });
}

Tensor decode(const void* memory, const TensorInfo& info) {
  Tensor tensor{info.shape, std::vector<float>(info.elements()), info.dtype};
  for_each_element(info, [&](int64_t to, int64_t from) { tensor.values[to] = load_element(memory, from, info.dtype); });
  return tensor;
}

}  // namespace upfuse
