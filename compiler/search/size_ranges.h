#pragma once

// A schedule suits the sizes that it was chosen for. A convolution whose size comes from dims therefore keeps a few,
// and each run takes the one for its own size.

#include "compiler/search/search.h"

namespace upfuse::compiler {

/// All ranges but that of the problem's own hints, from the smallest sizes to the largest. Several may have one
/// schedule.
std::vector<SizeRange> find_size_ranges(const KernelProblem& problem, const Target& target,
                                        const SearchOptions& options);

/// Gives each part one more for each range of its solution, and makes each run only at its own sizes.
void add_size_ranges(Partition& partition, std::span<const Solution> solutions_of_parts);

}  // namespace upfuse::compiler
