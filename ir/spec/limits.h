#pragma once

// docs/limits.md states these.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

namespace upfuse::ir {

/// For the file, and again with its aliases written out.
constexpr int64_t kMaxSpecBytes = 1 << 20;
constexpr int64_t kMaxNesting = 16;
/// For any list or map, and so for ops, inputs, params and outputs.
constexpr int64_t kMaxEntries = 4096;
constexpr int64_t kMaxTextBytes = 1024;
constexpr int64_t kMaxMerges = 32;
constexpr int64_t kMaxDims = 16;
/// For a size as a formula of the dims. Its numbers must survive one more stride in 64 bits.
constexpr int64_t kMaxFormulaLength = 2048, kMaxFormulaDigits = 12;
/// For a formula that a spec spells out.
constexpr int64_t kMaxFormulaOperations = 128;
constexpr int64_t kMaxConditions = 256;
constexpr int64_t kMaxRank = 8;
/// Kernels keep a coordinate, and sums of two, in 32 bits.
constexpr int64_t kMaxAxis = (int64_t{1} << 30) - 1;
constexpr int64_t kMaxElements = int64_t{1} << 40;
/// For a kernel size, stride, padding or dilation.
constexpr int64_t kMaxWindow = 1 << 20;
/// For the distance between the places where a dim can be cut.
constexpr int64_t kMaxCutStep = 1 << 16;

/// An axis of 0 counts as 1, since an empty tensor still has strides.
inline bool is_within_limits(std::span<const int64_t> shape) {
  double extent = 1;
  for (const int64_t size : shape) extent *= size < 0 ? INFINITY : static_cast<double>(std::max<int64_t>(1, size));
  return extent <= kMaxElements;
}

}  // namespace upfuse::ir
