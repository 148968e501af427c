#pragma once

#include "compiler/kernels/family.h"

namespace upfuse::compiler {

/// Several convolutions in one kernel, on Hopper. See chain_kernel.cuh.
extern const Family kChainFamily;
/// The same in several kernels: for other sizes, for the tuner, and where the one kernel spills.
extern const Family kCutChainFamily;

/// What a chain has to beat: a hopeful guess at the time of one convolution in a kernel of its own, without a search.
double seconds_unchained(const KernelProblem& problem, const Target& target);

}  // namespace upfuse::compiler
