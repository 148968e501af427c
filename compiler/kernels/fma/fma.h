#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// Convolutions in plain multiply-adds: for few channels, depthwise, `math: ieee`, and any geometry at all.
extern const Family kFmaFamily;

}  // namespace upfuse::compiler
