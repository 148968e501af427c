#pragma once

#include "compiler/plan/plan.h"
#include "runtime/gpu/driver.h"

namespace upfuse::runtime {

class CudnnConvolution;

struct Arguments {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  const Ints& dims;
  char* workspace;
};

/// A plan loaded on a GPU, with the memory for its constants.
class Executable {
 public:
  Executable(const Context& context, const ir::Spec& spec, std::shared_ptr<const compiler::Plan> plan);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  [[nodiscard]] const std::shared_ptr<const compiler::Plan>& plan() const { return plan_; }
  [[nodiscard]] size_t workspace_bytes(const Ints& dims) const;

  /// Changes nothing if it throws on a missing or misshapen weight.
  void bind(const Tensors& weights);

  void launch(const Arguments& arguments, CUstream stream) const;
  void launch_step(size_t index, const Arguments& arguments, CUstream stream) const;

 private:
  struct LoadedStep {
    std::unique_ptr<CUmod_st, CUresult (*)(CUmodule)> module{nullptr, nullptr};
    CUfunction function = nullptr;
    std::unique_ptr<CudnnConvolution> convolution;
  };

  static LoadedStep load(const compiler::Kernel& kernel, const std::string& cubin);
  [[nodiscard]] const void* address_of(compiler::BufferId id, const Arguments& arguments) const;

  Context context_;
  const ir::Spec& spec_;
  std::shared_ptr<const compiler::Plan> plan_;
  std::vector<LoadedStep> steps_;
  std::map<compiler::BufferId, DeviceMemory> constants_;
};

}  // namespace upfuse::runtime
