#pragma once

#include "compiler/plan/plan.h"

namespace upfuse::compiler {

/// For Graphviz: a box for each step around the nodes that it computes, and the buffers between the boxes.
std::string draw(const Plan& plan);

}  // namespace upfuse::compiler
