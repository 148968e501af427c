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

 private:
  std::unique_ptr<CUmod_st, CUresult (*)(CUmodule)> module_;
  CUfunction function_ = nullptr;
};

}  // namespace upfuse::runtime
