#pragma once

// A bundle is a line with its format, a line with the SHA-256 of all else, and an archive.

#include <string>
#include <string_view>

namespace upfuse::runtime {

constexpr std::string_view kBundleMark = "upfuse bundle ";
/// Goes up only when stored names change their meaning. New fields need no new format.
constexpr int kBundleFormat = 2;

std::string seal(std::string_view archive, int format = kBundleFormat);

struct Unsealed {
  int format;
  std::string_view archive;
};

/// Throws an Error if the format is unknown or the checksum wrong.
Unsealed unseal(std::string_view bytes);

}  // namespace upfuse::runtime
