#include <array>
#include <cmath>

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

Tensor glu(int axis, const Tensor& x, const Ints& shape) {
  const Ints strides = strides_of(x.shape);
  return tabulate(shape, [&](const Ints& index) {
    const int64_t first = offset_of(index, strides);
    return x.values[first] / (1 + std::exp(-double{x.values[first + shape[axis] * strides[axis]]}));
  });
}

}  // namespace upfuse::ir::reference
