#pragma once

#include <set>
#include <string_view>

#include "upfuse/tensor.h"

namespace upfuse {

/// The float tensors of a file. With `wanted`, only those of them that it names.
UPFUSE_API Tensors load_safetensors(const std::string& path, const std::set<std::string>& wanted = {});
UPFUSE_API Tensor load_npy(const std::string& path);

/// Each of these replaces the file only once all of it is written, keeps its permissions, and follows links.
/// A device, a pipe or an open descriptor such as /dev/stdout is written in place.
UPFUSE_API void save_safetensors(const std::string& path, const Tensors& tensors);
/// NumPy has no bfloat16, so that is written as float32.
UPFUSE_API void save_npy(const std::string& path, const Tensor& tensor);
UPFUSE_API void save_file(const std::string& path, std::string_view contents);

}  // namespace upfuse
