#include <algorithm>
#include <array>

#include "ir/reference/operations.h"
#include "ir/reference/walk.h"

namespace upfuse::ir::reference {

Tensor apply(const Function& function, const std::vector<const Tensor*>& operands, const Ints& shape) {
  std::vector<Ints> strides;
  strides.reserve(operands.size());
  for (const Tensor* operand : operands) strides.push_back(broadcast_strides(operand->shape, shape.size()));
  return tabulate(shape, [&](const Ints& index) {
    std::array<double, 3> values{};
    for (size_t i = 0; i < operands.size(); ++i) values[i] = operands[i]->values[offset_of(index, strides[i])];
    return function.evaluate(values[0], values[1], values[2]);
  });
}

int64_t fold_inside(Boundary boundary, int64_t index, int64_t size) {
  const int64_t last = size - 1;
  if (boundary == Boundary::Reflect) return last - std::abs(last - std::abs(index));
  if (boundary == Boundary::Replicate) return std::clamp<int64_t>(index, 0, last);
  return index > last ? -1 : index;
}

Tensor shift(const ShiftOp& shift, const Ints& offsets, const Tensor& x, const Ints& shape) {
  return tabulate(shape, [&](const Ints& index) {
    int64_t source = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const int64_t i = fold_inside(shift.boundary, index[axis] + offsets[axis], x.shape[axis]);
      if (i < 0) return shift.fill;
      source = source * x.shape[axis] + i;
    }
    return x.values[source];
  });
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
