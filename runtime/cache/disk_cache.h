#pragma once

// Files under UPFUSE_CACHE_DIR, by key. The cache only ever saves time: reading and writing never throw.

#include <optional>
#include <string>

namespace upfuse::runtime {

/// Empty if the entry is missing or damaged. A key is a hash.
std::optional<std::string> read_cache(const std::string& key);
void write_cache(const std::string& key, const std::string& contents);

/// Throws an Error if the cache cannot be written.
void try_cache();

}  // namespace upfuse::runtime
