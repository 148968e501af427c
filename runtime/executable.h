#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>

#include "runtime/cache/kernel_cache.h"
#include "runtime/geometry.h"
#include "runtime/gpu/driver.h"

namespace upfuse::runtime {

class CudnnConvolution;

using Seconds = std::chrono::duration<double>;

struct Arguments {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  const Geometry& geometry;
  char* workspace;
  /// If set, the host's time inside the launches of the driver and of cuDNN is added to it.
  Seconds* launching = nullptr;
};

/// A plan loaded on a GPU, with the memory for its constants.
class Executable {
 public:
  Executable(const Context& context, const ir::Spec& spec, const std::shared_ptr<const compiler::Plan>& plan)
      : Executable(context, spec, plan, cubins_of(*plan)) {}
  Executable(const Context& context, const ir::Spec& spec, std::shared_ptr<const compiler::Plan> plan,
             const std::vector<Cubin>& cubins);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  [[nodiscard]] const std::shared_ptr<const compiler::Plan>& plan() const { return plan_; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const ir::Spec& spec() const { return spec_; }
  [[nodiscard]] bool is_bound() const { return is_bound_; }
  /// Worked out the first time that these dims are met. Throws an Error if they do not fit.
  [[nodiscard]] std::shared_ptr<const Geometry> geometry(std::span<const int64_t> dims) const;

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

  /// Lets a span find its Ints without a copy.
  struct DimsOrder {
    using is_transparent = void;
    bool operator()(std::span<const int64_t> a, std::span<const int64_t> b) const {
      return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
    }
  };

  static LoadedStep load(const compiler::Kernel& kernel, const std::string& cubin);
  [[nodiscard]] const void* address_of(compiler::BufferId id, const Arguments& arguments) const;

  Context context_;
  const ir::Spec& spec_;
  std::shared_ptr<const compiler::Plan> plan_;
  std::vector<LoadedStep> steps_;
  std::map<compiler::BufferId, DeviceMemory> constants_;
  bool is_bound_ = false;
  mutable std::mutex mutex_;
  mutable std::map<Ints, std::shared_ptr<const Geometry>, DimsOrder> geometries_;
};

}  // namespace upfuse::runtime
