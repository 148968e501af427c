#pragma once

#include "ir/spec/spec.h"

namespace upfuse::ir {

constexpr int kFormatVersion = 1;

/// Reads and checks a spec. `origin` is the file name that errors show; its stem is the default name.
Spec read_spec(std::string text, const std::string& origin);

}  // namespace upfuse::ir
