#pragma once

#include <functional>
#include <string>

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
  /// Gets a line for each candidate that the tuner tries.
  std::function<void(const std::string&)> progress = {};
  /// -1 takes the thread's current CUDA context, or else device 0.
  int device = -1;
  /// If false, every run must be given a workspace.
  bool owns_workspace = true;
};

}  // namespace upfuse
