#pragma once

#include <memory>

#include "compiler/plan/plan.h"
#include "runtime/reporter.h"

namespace upfuse::runtime {

using Cubin = std::shared_ptr<const std::string>;

/// From memory, else from disk, else from NVRTC.
Cubin cubin_of(const std::string& source, const compiler::Target& target);

/// The registers and spills of a thread, in words. From disk, else from NVRTC.
std::string registers_of(const std::string& source, const compiler::Target& target);

/// One for each kernel of the plan, compiled side by side.
std::vector<Cubin> cubins_of(const compiler::Plan& plan, Reporter& reporter);

}  // namespace upfuse::runtime
