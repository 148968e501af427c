#include <algorithm>

#include "ir/reference/operations.h"
#include "ir/reference/walk.h"

namespace upfuse::ir::reference {

int64_t fold_inside(Boundary boundary, int64_t index, int64_t size) {
  const int64_t last = size - 1;
  if (boundary == Boundary::Reflect) return last - std::abs(last - std::abs(index));
  if (boundary == Boundary::Replicate) return std::clamp<int64_t>(index, 0, last);
  if (boundary == Boundary::Circular) return (index + size) % size;
  return index > last ? -1 : index;
}

Tensor shift(const ShiftOp& shift, const Ints& offsets, const Tensor& x, const Ints& shape) {
  return tabulate(shape, [&](const Ints& index) {
    int64_t source = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const int64_t i = fold_inside(shift.boundary, index[axis] * shift.steps[axis] + offsets[axis], x.shape[axis]);
      if (i < 0) return shift.fill;
      source = source * x.shape[axis] + i;
    }
    return x.values[source];
  });
}

Tensor repeat(const RepeatOp& repeat, const Tensor& x, const Ints& shape) {
  return tabulate(shape, [&](const Ints& index) {
    int64_t source = 0;
    for (size_t axis = 0; axis < index.size(); ++axis)
      source = source * x.shape[axis] + index[axis] / repeat.repeats[axis];
    return x.values[source];
  });
}

Tensor shuffle(const ShuffleOp& shuffle, const Tensor& x, const Ints& shape) {
  const Ints& coarse = shuffle.inverse ? shape : x.shape;
  const int64_t r = shuffle.factor;
  const int64_t height = coarse[coarse.size() - 2];
  const int64_t width = coarse.back();
  const int64_t planes = product(coarse) / (r * r * height * width);
  Tensor result = shuffle.inverse ? permute({0, 2, 4, 1, 3}, {{planes, height, r, width, r}, x.values})
                                  : permute({0, 3, 1, 4, 2}, {{planes, r, r, height, width}, x.values});
  result.shape = shape;
  return result;
}

Tensor permute(const std::vector<int>& order, const Tensor& x) {
  const Ints own = strides_of(x.shape);
  Ints shape;
  Ints strides;
  for (const int axis : order) {
    shape.push_back(x.shape[axis]);
    strides.push_back(own[axis]);
  }
  return tabulate(shape, [&](const Ints& index) { return x.values[offset_of(index, strides)]; });
}

Tensor concatenate(const std::vector<const Tensor*>& pieces, int axis, const Ints& shape) {
  Tensor result{shape, {}};
  result.values.reserve(product(shape));
  for (int64_t outer = 0; outer < product(std::span(shape).first(axis)); ++outer) {
    for (const Tensor* piece : pieces) {
      const int64_t length = product(std::span(piece->shape).subspan(axis));
      const auto first = piece->values.begin() + outer * length;
      result.values.insert(result.values.end(), first, first + length);
    }
  }
  return result;
}

}  // namespace upfuse::ir::reference
