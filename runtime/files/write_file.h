#pragma once

#include <llvm/Support/raw_ostream.h>

#include <functional>
#include <string>

namespace upfuse {

using WriteContents = std::function<void(llvm::raw_ostream&)>;

/// Writes beside `path` and renames, so that readers see the old file or the whole new one.
/// A device, a pipe or an open descriptor is written in place.
void write_file(const std::string& path, const WriteContents& write);

/// Called with the name of each temporary file before it is made. The library leaves signals to the program, which
/// can use this to remove the file on an interrupt.
extern void (*on_temporary_file)(const std::string& path);

}  // namespace upfuse
