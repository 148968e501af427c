#pragma once

// Checks that run both on the host and on a GPU.

#include "tests/support/trials.h"

namespace upfuse::test {

using SpecRunner = std::function<Tensors(const ir::Spec&, const Tensors&)>;

/// Runs each case of tests/data/cases.yaml against PyTorch's result, or expects its refusal.
void check_cases(const SpecRunner& run);

/// Geometries and chains that random specs seldom reach, by each of their routes that `target` has.
std::vector<Trial> directed_trials(const compiler::Target& target);

/// Compares a kernel for each of ir::functions() with its definition in double precision.
void check_function_accuracy(const PlanRunner& run, const compiler::Target& target);

}  // namespace upfuse::test
