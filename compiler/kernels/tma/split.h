#pragma once

// The kernel convolves a stored channels-last tensor, and its epilogue works element by element. Whatever else a
// problem has is handed on, before and after it.

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

struct Split {
  /// The buffers of the problem, and temporaries.
  KernelCode frame;
  std::optional<Task> before;
  Task core;
  std::optional<Task> after;
  /// The sum over the input channels is cut into this many. The kernel takes them as groups, and `after` adds them up.
  int64_t shares = 1;
};

/// Whether the copy engine can move boxes of the view, with the channels as their fastest axis.
bool is_copyable(const View& view, DType dtype);

/// Empty if what must come after reads several of the kernel's values.
std::optional<Split> split(const KernelProblem& problem);

/// For a convolution of one group. More jobs, where its pixels are too few to keep the card busy.
Split split_channel_sum(const KernelProblem& problem, int64_t shares);

KernelCode join_steps(const Split& parts, const KernelCode& core, const Solve& solve);

}  // namespace upfuse::compiler
