#pragma once

#include <string>

namespace upfuse::ir {

/// A JSON Schema of the format in its usual spelling, for editors. docs/spec.schema.json is a copy.
std::string json_schema();

}  // namespace upfuse::ir
