#pragma once

#include "ir/parallel.h"
#include "ir/storage.h"

namespace upfuse::ir {

inline Tensor zeros(const Ints& shape) { return {shape, std::vector<float>(product(shape))}; }

/// Steps through the indices of a shape in logical order.
class Walk {
 public:
  explicit Walk(const Ints& shape, int64_t start = 0) : shape_(shape), index_(shape.size()) {
    for (size_t axis = shape.size(); axis-- > 0 && start > 0; start /= shape[axis]) index_[axis] = start % shape[axis];
  }

  [[nodiscard]] const Ints& index() const { return index_; }

  /// False once it has wrapped around.
  bool next() {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      if (++index_[axis] < shape_[axis]) return true;
      index_[axis] = 0;
    }
    return false;
  }

 private:
  Ints shape_, index_;
};

inline int64_t offset_of(const Ints& index, const Ints& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

/// The strides with which a tensor of `shape` is read when broadcast to `rank` axes.
inline Ints broadcast_strides(const Ints& shape, size_t rank) {
  Ints strides = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), rank - shape.size(), 0);
  return strides;
}

/// The tensor whose element at each index is `value(index)`, computed on all cores.
template <class Value>
Tensor tabulate(const Ints& shape, const Value& value) {
  Tensor result = zeros(shape);
  parallel_for(product(shape), kElementGrain / 8, [&](int64_t begin, int64_t end) {
    Walk walk(shape, begin);
    for (int64_t i = begin; i < end; ++i, walk.next()) result.values[i] = static_cast<float>(value(walk.index()));
  });
  return result;
}

}  // namespace upfuse::ir
