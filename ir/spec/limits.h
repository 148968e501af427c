#pragma once

// docs/limits.md states these.

#include <cstdint>

namespace upfuse::ir {

constexpr int64_t kMaxSpecBytes = 1 << 20;
constexpr int64_t kMaxOps = 4096;
constexpr int64_t kMaxRank = 8;
/// Kernels keep a coordinate, and sums of two, in 32 bits.
constexpr int64_t kMaxAxis = (int64_t{1} << 30) - 1;
constexpr int64_t kMaxElements = int64_t{1} << 40;
/// For a kernel size, stride, padding or dilation.
constexpr int64_t kMaxWindow = 1 << 20;

}  // namespace upfuse::ir
