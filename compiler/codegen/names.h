#pragma once

// Names in generated code. They come from ops and sizes, and never from the user's text.

#include <set>

#include "compiler/problem/problem.h"

namespace upfuse::compiler {

/// A distinct identifier for each node of the problem.
std::vector<std::string> value_names(const KernelProblem& problem);

/// The ops of the spec that some nodes stem from.
struct OpList {
  /// "conv3x3_64to64_add_relu"
  std::string name;
  /// "conv 3x3, 64 -> 64 channels; add; relu"
  std::string text;
};

OpList list_ops(const ir::Graph& graph, const std::set<ir::NodeId>& nodes);

}  // namespace upfuse::compiler
