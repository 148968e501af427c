#pragma once

#include "compiler/plan/plan.h"

namespace upfuse::test {

/// Runs a plan without a GPU: its kernels are compiled by the host's compiler against tests/host/primitives.cuh,
/// and the CPU reference's convolution stands in for cuDNN. Outputs and workspace start as NaN.
Tensors run_plan_on_host(const ir::Spec& spec, const compiler::Plan& plan, const Tensors& tensors);

using WeightFormat = std::pair<DType, Layout>;

/// The same, with the weights given as from device memory.
Tensors run_with_weights_as(const WeightFormat& format, const ir::Spec& spec, const compiler::Plan& plan,
                            const Tensors& tensors);

}  // namespace upfuse::test
