#pragma once

// A plan is data: the buffers, and the steps that fill them.

#include "compiler/kernels/family.h"
#include "compiler/partition/partition.h"

namespace upfuse::compiler {

struct Plan : Routine {
  Target target = {};
  Ints dim_hints = {};
  /// What `bind` launches to fill the constants from the weights.
  std::vector<Step> binding = {};
  /// A constant with a 32-bit flag for each weight, which binding sets if a finite value would become infinite.
  std::optional<BufferId> overflows = {};
  /// The workspace's last `early_bytes` are done with before any step uses an output.
  Size workspace_bytes = 0, early_bytes = 0;
  int64_t constant_bytes = 0;

  // For people. A plan from a bundle has neither.
  std::shared_ptr<const Partition> partition = {};
  std::vector<std::string> rewrites = {};
};

/// The folding tasks of a partition, then those of its parts.
std::vector<const KernelProblem*> problems_of(const Partition& partition);

/// There is a solution for each of problems_of(partition).
Plan assemble(std::shared_ptr<const Partition> partition, std::span<const Solution> solutions, const Target& target);

/// Buffers start on multiples of this.
constexpr int64_t kBufferAlignment = 256;

/// Places the constants and tables side by side.
void place_constants(Plan& plan);
/// Places the temporaries, so that those which are never needed together share memory.
void place_temporaries(Plan& plan);

}  // namespace upfuse::compiler
