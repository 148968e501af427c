#include "runtime/executable.h"

#include <llvm/ADT/SmallVector.h>

#include <bit>

#include "ir/text.h"
#include "runtime/gpu/cudnn_convolution.h"

namespace upfuse::runtime {

using compiler::Buffer;
using compiler::BufferId;
using compiler::Kernel;

constexpr size_t kMaxGeometriesKept = 4096;

Executable::Executable(const Context& context, const ir::Spec& spec, std::shared_ptr<const compiler::Plan> plan,
                       const std::vector<Cubin>& cubins)
    : context_(context), spec_(spec), plan_(std::move(plan)) {
  const Context::Scope scope(context_);
  // Filled here first, so that a failure frees them while the context is current.
  std::vector<LoadedStep> steps(plan_->steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (const auto* kernel = std::get_if<Kernel>(&plan_->steps[i].work)) {
      steps[i] = load(*kernel, *cubins[i]);
    } else {
      steps[i].convolution = std::make_unique<CudnnConvolution>(context_, *plan_, plan_->steps[i], spec.dim_hints);
    }
  }
  for (BufferId id = 0; id < std::ssize(plan_->buffers); ++id) {
    if (plan_->buffers[id].role == Buffer::Constant)
      constants_.try_emplace(id, context_, plan_->buffers[id].bytes().hint());
  }
  steps_ = std::move(steps);
}

Executable::~Executable() {
  const Context::Scope scope(context_);
  steps_.clear();
}

Executable::LoadedStep Executable::load(const Kernel& kernel, const std::string& cubin) {
  const Driver& api = driver();
  constexpr const char* kLoading = "loading a kernel";
  CUmodule module = nullptr;
  check(api.cuModuleLoadData(&module, cubin.data()), kLoading);
  LoadedStep step{{module, api.cuModuleUnload}, nullptr, nullptr};
  check(api.cuModuleGetFunction(&step.function, module, kernel.entry.c_str()), kLoading);
  check(api.cuFuncSetAttribute(step.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               static_cast<int>(kernel.shared_bytes)),
        kLoading);
  int registers = 0;
  check(api.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, step.function), kLoading);
  ensure(registers >= kernel.required_registers, kernel.entry, " starts with ", registers, " registers, not ",
         kernel.required_registers);
  return step;
}

std::shared_ptr<const Geometry> Executable::geometry(std::span<const int64_t> dims) const {
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = geometries_.find(dims); known != geometries_.end()) return known->second;
  }
  const auto geometry = std::make_shared<Geometry>(geometry_of(spec_, *plan_, {dims.begin(), dims.end()}));
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (!steps_[i].convolution || geometry->blocks[i] == 0) continue;
    const Context::Scope scope(context_);
    geometry->workspace_bytes = std::max(
        geometry->workspace_bytes, geometry->temporary_bytes + steps_[i].convolution->workspace_bytes(geometry->dims));
  }
  const std::lock_guard lock(mutex_);
  if (geometries_.size() >= kMaxGeometriesKept) geometries_.clear();
  return geometries_[geometry->dims] = geometry;
}

void Executable::bind(const Tensors& weights) {
  for (const TensorInfo& info : spec_.infos(ir::Value::Weight, {})) ir::require_tensor(weights, info);
  for (const auto& [id, memory] : constants_)
    memory.upload(bind_constant(spec_, *plan_, plan_->buffers[id], weights).data());
  is_bound_ = true;
}

const void* Executable::address_of(BufferId id, const Arguments& arguments) const {
  const Buffer& buffer = plan_->buffers[id];
  switch (buffer.role) {
    case Buffer::Input: return arguments.inputs[buffer.index];
    case Buffer::Output: return arguments.outputs[buffer.index];
    case Buffer::Constant: return constants_.at(id).data();
    case Buffer::Temporary: break;
  }
  return buffer.borrowed_output ? address_of(*buffer.borrowed_output, arguments)
                                : arguments.workspace + arguments.geometry.offsets[id];
}

void Executable::launch(const Arguments& arguments, CUstream stream) const {
  const Context::Scope scope(context_);
  for (size_t index = 0; index < steps_.size(); ++index) launch_step(index, arguments, stream);
}

void Executable::launch_step(size_t index, const Arguments& arguments, CUstream stream) const {
  const Geometry& geometry = arguments.geometry;
  if (geometry.blocks[index] == 0) return;
  const compiler::Step& step = plan_->steps[index];
  llvm::SmallVector<void*, 64> words;
  for (const BufferId id : step.buffers) words.push_back(const_cast<void*>(address_of(id, arguments)));
  for (const int64_t dim : geometry.dims) words.push_back(std::bit_cast<void*>(dim));

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = arguments.launching != nullptr ? Clock::now() : Clock::time_point();
  if (const auto* kernel = std::get_if<Kernel>(&step.work)) {
    void* parameter = words.data();
    check(driver().cuLaunchKernel(steps_[index].function, geometry.blocks[index], 1, 1, kernel->threads, 1, 1,
                                  kernel->shared_bytes, stream, &parameter, nullptr),
          "launching a kernel");
  } else {
    const std::span scratch =
        std::span(arguments.workspace, geometry.workspace_bytes).subspan(geometry.temporary_bytes);
    steps_[index].convolution->run(geometry.dims, words.data(), scratch, stream);
  }
  if (arguments.launching != nullptr) *arguments.launching += Clock::now() - start;
}

}  // namespace upfuse::runtime
