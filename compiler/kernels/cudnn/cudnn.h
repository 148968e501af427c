#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// cuDNN's convolution. What comes before and after it is handed to other families.
extern const Family kCudnnFamily;

}  // namespace upfuse::compiler
