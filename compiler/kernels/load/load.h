#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// Tile kernels without a convolution: an epilogue after cuDNN, and changes of layout.
extern const Family kLoadFamily;

}  // namespace upfuse::compiler
