#pragma once

#include "ir/spec/spec.h"

namespace upfuse::ir {

constexpr int kFormatVersion = 1;

/// Reads and checks a spec. `origin` is the file name that errors show; its stem is the default name.
Spec read_spec(std::string text, const std::string& origin);

/// Adds the `ops` of `text` to a spec that has the values which they name. For an importer, which needs their shapes.
Spec with_ops(Spec spec, std::string text);

}  // namespace upfuse::ir
