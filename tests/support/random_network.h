#pragma once

#include "tests/support/trials.h"

namespace upfuse::test {

/// Small residual networks with random widths, kernels, padding and branches, each with a random schedule of `route`.
/// Some have their sizes in `dims`, and then also run at others. The same for a seed everywhere.
std::vector<Trial> random_networks(uint64_t first_seed, int count, const std::string& route);

}  // namespace upfuse::test
