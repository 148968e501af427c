#pragma once

#include "ir/spec/op_context.h"

namespace upfuse::ir {

/// A key of the format, as the JSON Schema describes it.
struct Key {
  std::string name;
  /// The name of a definition in schema.cpp.
  std::string_view type;
  bool required = false;
};

/// One op of the format.
struct OpInfo {
  std::string_view name;
  ReadOp (*read)(const OpContext&);
  /// Its arguments besides `name` and `input`.
  std::vector<Key> keys;
  /// `- op: value` gives the first key.
  bool has_shorthand = false;
  /// It accepts a 1d, 2d or 3d suffix.
  bool has_rank_suffix = false;
};

std::span<const OpInfo> op_table();
std::span<const Key> top_level_keys();

}  // namespace upfuse::ir
