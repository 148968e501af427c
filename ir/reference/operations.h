#pragma once

// Each op by its plain definition, in double precision. `shape` is the result's.

#include "ir/spec/spec.h"

namespace upfuse::ir::reference {

// spatial.cpp
Tensor convolve(const ConvOp& conv, const Tensor& x, const Tensor& weight, const Tensor* bias, const Ints& shape);
Tensor pool(const PoolOp& pool, const Tensor& x, const Ints& shape);

// rows.cpp
Tensor softmax(const SoftmaxOp& softmax, const Tensor& x);
Tensor reduce(const ReduceOp& reduce, const Tensor& x, const Ints& shape);
/// Subtracts the mean and divides by the deviation, both taken from `x`.
Tensor standardise(const NormOp& norm, const Tensor& x);

// elementwise.cpp
Tensor apply(const Function& function, const std::vector<const Tensor*>& operands, const Ints& shape);
/// The index that padding reads in place of `index`; negative where it gives the constant.
int64_t fold_inside(Boundary boundary, int64_t index, int64_t size);
Tensor shift(const ShiftOp& shift, const Ints& offsets, const Tensor& x, const Ints& shape);
Tensor concatenate(const std::vector<const Tensor*>& pieces, int axis, const Ints& shape);

}  // namespace upfuse::ir::reference
