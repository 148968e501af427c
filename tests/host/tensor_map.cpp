#include "tests/host/tensor_map.h"

#include <bit>
#include <cstring>

#include "ir/text.h"

namespace upfuse::test {

static_assert(sizeof(HostTensorMap) <= 128);

void HostTensorMap::encode(void* map, const void* address, const runtime::TensorMapShape& shape) {
  HostTensorMap own{static_cast<char*>(const_cast<void*>(address)),
                    {},
                    {},
                    {},
                    {},
                    static_cast<uint32_t>(size_of(shape.dtype)),
                    static_cast<uint32_t>(shape.swizzle_bytes),
                    shape.rounds_to_tf32};
  bool fits = shape.sizes.size() == kRank && std::bit_cast<uintptr_t>(address) % 16 == 0 &&
              shape.box[0] * own.element_bytes == own.swizzle_bytes;
  for (size_t i = 0; i < kRank && fits; ++i) {
    fits = shape.sizes[i] > 0 && (i == 0 || shape.strides[i] % 16 == 0) && shape.box[i] <= 256 && shape.steps[i] <= 8;
    own.strides[i] = static_cast<int64_t>(shape.strides[i]);
    own.sizes[i] = shape.sizes[i];
    own.box[i] = shape.box[i];
    own.steps[i] = shape.steps[i];
  }
  ensure(fits, "the driver would refuse a tensor map of sizes ", bracketed(shape.sizes), " and boxes ",
         bracketed(shape.box));
  std::memcpy(map, &own, sizeof(own));
}

void HostTensorMap::for_each_element(unsigned shared, std::array<int, kRank> corner,
                                     llvm::function_ref<void(unsigned, char*)> copy) const {
  std::array<int, kRank> at{};
  for (unsigned bytes = 0;;) {
    int64_t offset = 0;
    bool inside = true;
    for (size_t i = 0; i < kRank; ++i) {
      inside &= static_cast<uint32_t>(corner[i] + at[i]) < sizes[i];
      offset += (corner[i] + at[i]) * strides[i];
    }
    copy(swizzled(shared + bytes, swizzle_bytes), inside ? address + offset : nullptr);
    bytes += element_bytes;
    size_t axis = 0;
    for (; axis < kRank && (at[axis] += steps[axis]) >= box[axis]; ++axis) at[axis] = 0;
    if (axis == kRank) return;
  }
}

}  // namespace upfuse::test
