#include "compiler/kernels/kernel_code.h"

#include <llvm/ADT/STLExtras.h>

namespace upfuse::compiler {
namespace {

void for_each_size(Step& step, const std::function<void(Size&)>& visit) {
  const auto visit_all = [&](Shape& sizes) { llvm::for_each(sizes, visit); };
  visit_all(step.shape);
  visit(step.bytes);
  if (auto* call = std::get_if<CudnnCall>(&step.work)) llvm::for_each(call->shapes, visit_all);
  auto* launch = std::get_if<Launch>(&step.work);
  if (launch == nullptr) return;
  visit(launch->blocks);
  visit(launch->narrow_count);
  for (Argument& argument : launch->arguments) {
    if (auto* number = std::get_if<argument::Number>(&argument)) visit(number->value);
    if (auto* map = std::get_if<argument::TensorMap>(&argument))
      visit(map->offset), visit_all(map->sizes), visit_all(map->strides);
  }
}

}  // namespace

BufferId Routine::add(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(buffers.size()) - 1;
}

int Routine::add(const Kernel& kernel) {
  auto known = llvm::find_if(kernels, [&](const Kernel& other) { return other.source == kernel.source; });
  if (known == kernels.end()) known = kernels.insert(known, kernel);
  return static_cast<int>(known - kernels.begin());
}

std::string Routine::name_of(const Step& step) const {
  return step.launch() != nullptr ? kernels[step.launch()->kernel].name : "cuDNN";
}

void Routine::append(const Routine& solution, const Task& task, const Size& runs_if) {
  const auto to_outer_dims = [&](Size& size) { size = size.with_dims(task.dims); };
  std::vector<BufferId> outer = task.buffers;
  for (Buffer buffer : llvm::drop_begin(solution.buffers, outer.size())) {
    llvm::for_each(buffer.shape, to_outer_dims);
    if (runs_if != 0) buffer.shape[0] = buffer.shape[0] * min(max(runs_if + 1, 0), 1);
    outer.push_back(add(std::move(buffer)));
  }
  for (Step step : solution.steps) {
    for (std::vector<BufferId>* ids : {&step.buffers, &step.writes, &step.overwritable}) {
      for (BufferId& id : *ids) id = outer[id];
    }
    // Another operand may be a part of the same buffer.
    std::erase_if(step.overwritable, [&](BufferId id) { return llvm::count(step.buffers, id) > 1; });
    for_each_size(step, to_outer_dims);
    step.runs_if = runs_if;
    if (auto* launch = std::get_if<Launch>(&step.work)) launch->kernel = add(solution.kernels[launch->kernel]);
    steps.push_back(std::move(step));
  }
  for (Constraint constraint : solution.constraints) {
    to_outer_dims(constraint.slack);
    if (runs_if != 0) constraint.slack = max(constraint.slack, -1 - runs_if);
    if (llvm::none_of(constraints, [&](const Constraint& other) { return other.slack == constraint.slack; }))
      constraints.push_back(std::move(constraint));
  }
}

double Routine::seconds() const {
  double sum = 0;
  for (const Step& step : steps) sum += step.runs_if.hint() >= 0 ? step.seconds : 0;
  return sum;
}

int64_t Packing::elements() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

KernelCode KernelCode::for_problem(const KernelProblem& problem) {
  KernelCode code;
  for (const View& view : problem.operands) code.add(Buffer::around(view, Buffer::Input));
  for (const View& view : problem.results) code.add(Buffer::around(view, Buffer::Output));
  return code;
}

}  // namespace upfuse::compiler
