#pragma once

#include "ir/graph/graph.h"

namespace upfuse::compiler {

/// `interpolate` as primitives, one axis after the other.
ir::NodeId resize(ir::Graph& graph, const ir::ResizeOp& op, ir::NodeId x, const Shape& shape);

}  // namespace upfuse::compiler
