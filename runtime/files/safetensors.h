#pragma once

#include <set>

#include "runtime/files/safetensors_header.h"
#include "upfuse/tensor.h"

namespace upfuse {

struct SafetensorsFile {
  /// As load_safetensors returns them.
  Tensors tensors;
  /// Of every tensor, wanted or not.
  TensorRecords records;
};

SafetensorsFile read_safetensors(const std::string& path, const std::set<std::string>& wanted);

}  // namespace upfuse
