#pragma once

#include "compiler/toolchain/target.h"
#include "ir/size.h"

namespace upfuse::compiler {

struct RowProblem {
  Size rows, length;
  /// How many elements of a row lie side by side in memory; 1 if it is the rows that do.
  Size run;
  int64_t element_bytes;
  /// Nothing in the kernel needs a whole row's result.
  bool may_split;
};

/// See row_kernel.cuh.
struct RowSchedule {
  int64_t threads = 256, lanes = 1, vector = 1, parts = 1;
  /// The loads of a thread, if they are few enough to unroll; otherwise 0.
  int64_t steps = 0;
  bool rows_adjoin = false;
};

RowSchedule schedule_rows(const RowProblem& problem, const Target& target);

}  // namespace upfuse::compiler
