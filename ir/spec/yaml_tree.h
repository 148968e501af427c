#pragma once

#include <memory>
#include <vector>

#include "ir/spec/source.h"

namespace upfuse::ir {

/// An alias shares the node of its anchor.
struct YamlNode {
  enum Kind { Null, Scalar, List, Map };
  Kind kind = Null;
  Place place = {};
  std::string text = {};
  /// A map's keys and values take turns.
  std::vector<std::shared_ptr<const YamlNode>> children = {};
};

/// The one document of the source. Throws a located Error for invalid YAML, and as soon as it passes a limit.
std::shared_ptr<const YamlNode> parse_yaml(const Source& source);

}  // namespace upfuse::ir
