#pragma once

// How the compiler's values are archived. Bundles outlive versions of upfuse, so a stored name keeps its meaning for
// good, and a new field's default must do what was done without it.

#include "compiler/plan/plan.h"
#include "runtime/archive/archive.h"

namespace upfuse::runtime {

void fields(Archive& io, DType& dtype);
void fields(Archive& io, Layout& layout);
void fields(Archive& io, Constraint& constraint);
void fields(Archive& io, compiler::Target& target);
void fields(Archive& io, compiler::CudnnCall& call);
void fields(Archive& io, compiler::KernelCode& code);
/// Without its partition.
void fields(Archive& io, compiler::Plan& plan);

}  // namespace upfuse::runtime
