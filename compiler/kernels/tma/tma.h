#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// Convolutions on Hopper whose operands and results the copy engine moves. See tma_kernel.cuh.
extern const Family kTmaFamily;

}  // namespace upfuse::compiler
