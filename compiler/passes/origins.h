#pragma once

#include "ir/graph/graph.h"

namespace upfuse::compiler {

/// What generated code calls one of the spec's ops.
ir::Origin origin_of(const ir::Spec& spec, const ir::Op& op);

}  // namespace upfuse::compiler
