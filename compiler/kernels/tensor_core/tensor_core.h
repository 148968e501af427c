#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// Convolutions on tensor cores, by `wgmma` or `mma`, fed by warps of their own.
extern const Family kTensorCoreFamily;

}  // namespace upfuse::compiler
