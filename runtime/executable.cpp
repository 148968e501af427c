#include "runtime/executable.h"

#include <llvm/ADT/SmallVector.h>

#include <bit>
#include <limits>

#include "ir/text.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/gpu/cudnn_convolution.h"

namespace upfuse::runtime {

using compiler::Buffer;
using compiler::BufferId;
using compiler::Kernel;

Executable::Executable(const Context& context, const ir::Spec& spec, std::shared_ptr<const compiler::Plan> plan)
    : context_(context), spec_(spec), plan_(std::move(plan)) {
  const std::vector<Cubin> cubins = cubins_of(*plan_);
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

size_t Executable::workspace_bytes(const Ints& dims) const {
  size_t for_cudnn = 0;
  for (const LoadedStep& step : steps_) {
    if (!step.convolution) continue;
    const Context::Scope scope(context_);
    for_cudnn = std::max(for_cudnn, step.convolution->workspace_bytes(dims));
  }
  return plan_->workspace_bytes.at(dims) + for_cudnn;
}

void Executable::bind(const Tensors& weights) {
  for (const TensorInfo& info : spec_.infos(ir::Value::Weight, {})) ir::require_tensor(weights, info);
  for (const auto& [id, memory] : constants_)
    memory.upload(bind_constant(spec_, *plan_, plan_->buffers[id], weights).data());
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
                                : arguments.workspace + buffer.offset.at(arguments.dims);
}

void Executable::launch(const Arguments& arguments, CUstream stream) const {
  const Context::Scope scope(context_);
  for (size_t index = 0; index < steps_.size(); ++index) launch_step(index, arguments, stream);
}

void Executable::launch_step(size_t index, const Arguments& arguments, CUstream stream) const {
  const compiler::Step& step = plan_->steps[index];
  llvm::SmallVector<void*, 32> words;
  for (const BufferId id : step.buffers) words.push_back(const_cast<void*>(address_of(id, arguments)));
  const auto* kernel = std::get_if<Kernel>(&step.work);
  if (kernel == nullptr) {
    return steps_[index].convolution->run(arguments.dims, words.data(),
                                          arguments.workspace + plan_->workspace_bytes.at(arguments.dims), stream);
  }
  for (const int64_t dim : arguments.dims) words.push_back(std::bit_cast<void*>(dim));
  const int64_t blocks = kernel->blocks.at(arguments.dims);
  if (blocks > std::numeric_limits<int32_t>::max())
    fail("a kernel would need ", blocks, " blocks, more than CUDA can launch");
  if (blocks == 0) return;
  void* parameter = words.data();
  check(driver().cuLaunchKernel(steps_[index].function, blocks, 1, 1, kernel->threads, 1, 1, kernel->shared_bytes,
                                stream, &parameter, nullptr),
        "launching a kernel");
}

}  // namespace upfuse::runtime
