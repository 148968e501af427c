#pragma once

// Where a spec cannot say a whole graph: the parts that it can, and what lies between them.

#include "tools/onnx/translator.h"

namespace upfuse::onnx {

struct Part {
  std::vector<size_t> nodes;
  std::vector<std::string> from, to;
  int64_t convolutions = 0;
};

struct Parts {
  /// Each has a convolution and translates. With each as one node, the graph has no cycle.
  std::vector<Part> parts;
  /// By node, why a spec cannot say it. A node that is left out only because of another is not listed.
  std::map<size_t, std::string> obstacles;
};

/// Of the nodes between `whole.from` and `whole.to`. With `shares_constants`, a node that depends on constants alone
/// belongs to no part, and each that needs it computes it.
Parts find_parts(const Model& model, const Request& whole, bool shares_constants);

/// Whether a rounding or a running sum follows one of `tensors`, and may turn a small error into another result.
bool leads_to_a_decision(const Model& model, const std::vector<std::string>& tensors);

}  // namespace upfuse::onnx
