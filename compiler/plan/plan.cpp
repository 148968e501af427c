#include "compiler/plan/plan.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/plan/packer.h"

namespace upfuse::compiler {

std::vector<const KernelProblem*> problems_of(const Partition& partition) {
  std::vector<const KernelProblem*> problems;
  problems.reserve(partition.folding.size() + partition.parts.size());
  for (const Task& task : partition.folding) problems.push_back(&task.problem);
  for (const Partition::Part& part : partition.parts) problems.push_back(&part.task.problem);
  return problems;
}

Plan assemble(std::shared_ptr<const Partition> partition, std::span<const Solution> solutions, const Target& target) {
  Plan plan{{partition->buffers}, target, partition->dim_hints};
  Packer packer(plan);
  for (const auto& [constant, weight] : partition->copies) packer.copy(weight, constant);
  for (size_t i = 0; i < partition->folding.size(); ++i) plan.append(*solutions[i], partition->folding[i]);
  llvm::append_range(plan.binding, std::exchange(plan.steps, {}));

  for (int part = 0; part < std::ssize(partition->parts); ++part) {
    Task task = partition->parts[part].task;
    const KernelCode& code = *solutions[partition->folding.size() + part];
    for (const auto& [operand, packing] : code.packings)
      task.buffers[operand] = packer.pack(partition->filters.at(task.buffers[operand]), packing, task.buffers[operand]);
    plan.append(code, task, partition->parts[part].runs_if);
    const Size extent = elements(task.problem.anchor().shape);
    for (Step& step : std::span(plan.steps).last(code.steps.size())) {
      step.part = part;
      if (task.problem.is_resized) step.multiplies *= real(extent.with_dims(task.dims).hint()) / real(extent.hint());
    }
  }
  place_constants(plan);
  place_temporaries(plan);
  plan.partition = std::move(partition);
  return plan;
}

}  // namespace upfuse::compiler
