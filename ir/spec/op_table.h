#pragma once

#include "ir/spec/op_context.h"

namespace upfuse::ir {

/// One op of the format.
struct OpInfo {
  std::string_view name;
  ReadOp (*read)(const OpContext&);
  /// Its arguments besides `name` and `input`.
  std::vector<std::string> keys;
  /// `- op: value` gives the first key.
  bool has_shorthand = false;
  /// It accepts a 1d, 2d or 3d suffix.
  bool has_rank_suffix = false;
};

std::span<const OpInfo> op_table();

}  // namespace upfuse::ir
