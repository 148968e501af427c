#pragma once

#include <functional>
#include <string>

#include "upfuse/progress.h"

namespace upfuse {

enum class Backend {
  Auto,   ///< whichever the cost model, or the tuner, finds faster for each convolution
  Cudnn,  ///< cuDNN's convolution, then generated kernels
  Fused,  ///< generated kernels only
};

struct Options {
  Backend backend = Backend::Auto;
  /// Words that the schedule of every convolution must have, as the plan prints them: "mma", "fma", "staged=0".
  std::string schedule = {};
  /// Allows the algebraic rewrites of docs/numerics.md.
  bool rewrites = true;
  /// Times candidates on the card and remembers the winner, which later compiles then use without this flag.
  bool tune = false;
  /// Gets a line for each candidate that the tuner tries, and one each second while kernels are planned or compiled.
  std::function<void(const std::string&)> progress = {};
  /// -1 takes the thread's current CUDA context, or else device 0.
  int device = -1;
  /// If false, every run must be given a workspace.
  bool owns_workspace = true;
  /// Called several times a second while kernels are planned, compiled or tuned. If it throws, the work stops and the
  /// exception reaches the caller. Both callbacks run on the caller's thread.
  std::function<void(const Progress&)> watch = {};
};

}  // namespace upfuse
