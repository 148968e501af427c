#pragma once

#include <cstring>

#include "runtime/cache/kernel_cache.h"
#include "runtime/execute/testbed.h"
#include "tests/support/trials.h"

namespace upfuse::test {

inline runtime::CompiledPlan compiled_plan(const compiler::Plan& plan) {
  runtime::Reporter reporter;
  return {std::make_shared<const compiler::Plan>(plan), cubins_of(plan, reporter)};
}

/// Outputs and workspace start as NaN. Runs twice, and throws unless both results have the same bits.
inline Tensors run_plan_on_gpu(const ir::Spec& spec, const compiler::Plan& plan, const Tensors& tensors) {
  const runtime::CompiledPlan compiled = compiled_plan(plan);
  const runtime::Context context(-1);
  runtime::Executable executable(context, spec, compiled);
  executable.bind(tensors);
  runtime::Testbed testbed(context, spec, tensors);
  testbed.run(executable);
  Tensors first = testbed.outputs();
  testbed.run(executable);
  for (const auto& [name, tensor] : testbed.outputs()) {
    const bool same =
        std::memcmp(tensor.values.data(), first.at(name).values.data(), tensor.values.size() * sizeof(float)) == 0;
    if (!same) throw std::runtime_error("a second run gave other bits");
  }
  return first;
}

/// With a typical card's bandwidth, so that a seed draws the same schedules on an H100 and an H200.
inline compiler::Target small_gpu() {
  compiler::Target target = small_card(runtime::Context(-1).planned_target());
  target.memory_bytes_per_second = small_card(compiler::Target::typical(target.machine())).memory_bytes_per_second;
  return target;
}

/// Those whose engine the GPU's plans lack go to the one that they have in its place.
inline std::vector<Trial> for_this_gpu(std::vector<Trial> trials) {
  const compiler::Target target = small_gpu();
  for (Trial& trial : trials) {
    const llvm::StringRef route = trial.route;
    const bool needs_hopper = route.startswith("wgmma") || route.contains("orientation=channels");
    if (needs_hopper ? !target.has_wgmma() : route.startswith("tma") && !target.has_bulk_copy())
      trial.route = route.endswith("operands=float16") ? "mma operands=float16" : "mma";
  }
  return trials;
}

}  // namespace upfuse::test
