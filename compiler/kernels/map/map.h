#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// Ops without a reduction, element by element.
extern const Family kMapFamily;

}  // namespace upfuse::compiler
