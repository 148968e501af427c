#pragma once

#include "runtime/execute/geometry.h"
#include "runtime/gpu/driver.h"

namespace upfuse::runtime {

/// A kernel that is loaded. Its context must be current while it is made, launched and destroyed.
class Module {
 public:
  Module(const std::string& cubin, const std::string& name, const compiler::Launch& launch);

  void launch(const compiler::Launch& launch, const Geometry::Step& sized,
              llvm::function_ref<Location(compiler::BufferId)> locate, CUstream stream) const;
  /// For a kernel that is no step of a plan.
  void launch(int64_t blocks, void* parameter, CUstream stream, bool starts_early, int64_t cluster_blocks = 1) const;
  /// The kernel as a node of a graph. `parameter` must live until that is added.
  [[nodiscard]] CUgraphNodeParams node(int64_t blocks, void** parameter) const;

 private:
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  unsigned threads_, shared_bytes_;
};

/// As KernelArguments::Encoder.
void encode_tensor_map(void* map, const void* address, const TensorMapShape& shape);

}  // namespace upfuse::runtime
