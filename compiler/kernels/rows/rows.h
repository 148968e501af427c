#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// Reductions, with the ops between and after them.
extern const Family kRowsFamily;

}  // namespace upfuse::compiler
