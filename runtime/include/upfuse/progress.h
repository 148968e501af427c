#pragma once

#include <string>

#include "upfuse/error.h"

namespace upfuse {

/// How far a compile, a tune or a run in tiles has come.
struct Progress {
  /// "planning", "compiling", "tuning" or "running".
  std::string stage;
  /// In kernels, or for a run in pieces.
  std::size_t done = 0, total = 0;
  /// Since the call began.
  double seconds = 0;
};

/// For Options::watch. After the first second it shows a bar on standard error, if that is a terminal.
UPFUSE_API void draw_progress_bar(const Progress& progress);

}  // namespace upfuse
