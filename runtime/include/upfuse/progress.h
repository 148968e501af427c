#pragma once

#include <string>

#include "upfuse/error.h"

namespace upfuse {

/// How far a compile or a tune has come.
struct Progress {
  /// "planning", "compiling" or "tuning".
  std::string stage;
  /// In kernels.
  std::size_t done = 0, total = 0;
  /// Since the call began.
  double seconds = 0;
};

/// For Options::watch. After the first second it shows a bar on standard error, if that is a terminal.
UPFUSE_API void draw_progress_bar(const Progress& progress);

}  // namespace upfuse
