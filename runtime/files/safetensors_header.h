#pragma once

// The JSON at the start of a safetensors file.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace upfuse {

struct TensorRecord {
  std::string dtype;
  /// `offsets` are where its bytes begin and end.
  std::vector<std::int64_t> shape, offsets;
};

using TensorRecords = std::map<std::string, TensorRecord>;

/// Throws an Error that starts with `complaint`.
TensorRecords parse_header(std::string_view json, const std::string& complaint);
std::string print_header(const TensorRecords& records);

}  // namespace upfuse
