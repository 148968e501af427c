#pragma once

#include <memory>

#include "compiler/plan/plan.h"
#include "compiler/toolchain/nvrtc.h"
#include "runtime/reporter.h"

namespace upfuse::runtime {

using Cubin = std::shared_ptr<const std::string>;

struct MachineCode {
  Cubin cubin;
  compiler::Registers registers;
};

/// From memory, else from disk, else from NVRTC.
MachineCode machine_code_of(const std::string& source, const compiler::Target& target);
inline Cubin cubin_of(const std::string& source, const compiler::Target& target) {
  return machine_code_of(source, target).cubin;
}

/// Of all its kernels, which it compiles.
int64_t spilled_bytes(const compiler::Routine& routine, const compiler::Target& target);

/// One for each kernel of the plan, compiled side by side.
std::vector<Cubin> cubins_of(const compiler::Plan& plan, Reporter& reporter);

}  // namespace upfuse::runtime
