#pragma once

#include "compiler/plan/plan.h"

namespace upfuse::runtime {

/// A plan's size formulas, worked out for one value of the dims.
struct Geometry {
  Ints dims;
  Ints input_bytes = {}, output_bytes = {};
  /// For each buffer; it matters for the temporaries in the workspace.
  Ints offsets = {};
  /// For each step, with 1 for cuDNN's. A step with 0 is left out.
  Ints blocks = {};
  /// cuDNN's scratch memory starts after the temporaries.
  size_t temporary_bytes = 0, workspace_bytes = 0;
};

/// Throws an Error if `dims` do not fit the spec or its kernels. It leaves cuDNN's scratch memory out.
Geometry geometry_of(const ir::Spec& spec, const compiler::Plan& plan, const Ints& dims);

}  // namespace upfuse::runtime
