#pragma once

// A plan for people. Both need its partition.

#include "compiler/plan/plan.h"

namespace upfuse::compiler {

/// A table of the steps, then each distinct kernel, then the buffers. `remarks` may hold a line for each kernel.
std::string describe(const Plan& plan, std::span<const std::string> remarks = {});

/// The names of the step's ops in the spec.
std::string layers_of(const Plan& plan, const Step& step);

/// For Graphviz: a box for each part around the nodes that it computes, and the buffers between the boxes.
std::string draw(const Plan& plan);

}  // namespace upfuse::compiler
