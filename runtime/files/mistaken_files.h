#pragma once

// What people give by mistake in place of the file that they mean.

#include <optional>
#include <string>
#include <string_view>

namespace upfuse {

/// Throws an Error if `bytes` are what git-lfs leaves in place of a file that it has not fetched.
void refuse_lfs_pointer(const std::string& path, std::string_view bytes);

/// For a file that a tensor reader could not take: what it is instead, and the remedy.
std::optional<std::string> recognise_mistake(std::string_view bytes);

}  // namespace upfuse
