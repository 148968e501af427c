#pragma once

// What people give by mistake in place of the file that they mean.

#include <optional>
#include <string>
#include <string_view>

namespace upfuse {

/// Throws an Error if `bytes` are what git-lfs leaves in place of a file that it has not fetched.
void refuse_lfs_pointer(const std::string& path, std::string_view bytes);

/// The top of the header's length, which no text holds, and the header's first characters.
inline bool starts_as_safetensors(std::string_view bytes) {
  return bytes.size() > 7 && bytes.substr(7).starts_with(std::string_view("\0{\"", 3));
}

/// For a file that a tensor reader could not take: what it is instead, and the remedy.
std::optional<std::string> recognise_mistake(std::string_view bytes);

}  // namespace upfuse
