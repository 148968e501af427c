#pragma once

#include "runtime/execute/executable.h"
#include "runtime/gpu/stopwatch.h"

namespace upfuse::runtime {

/// Random operands for one problem, on which its solutions are run and timed.
class ProvingGround {
 public:
  ProvingGround(const Context& context, const compiler::KernelProblem& problem);

  /// The problem alone, as the solution runs it.
  [[nodiscard]] std::shared_ptr<const compiler::Plan> plan_for(const compiler::Solution& solution) const;
  /// Throws an Error if the results differ from those of the first plan that was timed.
  double median_ms(CompiledPlan compiled);

 private:
  /// Stretches from all over each result.
  [[nodiscard]] std::vector<std::vector<float>> excerpts() const;

  Context context_;
  /// It has only dims, so it allows all.
  ir::Spec no_spec_;
  std::shared_ptr<const compiler::Partition> partition_;
  double tolerance_;
  std::vector<DeviceMemory> memory_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  std::vector<Location> weights_;
  Stopwatch stopwatch_;
  std::vector<std::vector<float>> expected_;
};

}  // namespace upfuse::runtime
