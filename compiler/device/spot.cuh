#pragma once

#include "primitives.cuh"

namespace upfuse {

/// One element of a tensor. Along c and w, vector accesses start at `c_first` and `w_first`.
struct Spot {
  int n, c, d, h, w;
  /// The part of c that is known at compile time.
  int c_step;
  int c_first, c_lane, w_first, w_lane;
  /// Where a Fragment keeps it.
  int row, phase, column;
  /// Added to what a Fragment holds. See `Job::late_zero`.
  float zero = -0.0f;
  /// Where the lanes of a cell take turns at `turns` phases from `phase` on, which of them this is.
  int turns = 1, turn = 0;

  /// The element in channel c, given the one in channel 0.
  template <class T>
  UPFUSE_INLINE const T* in_channel(const T* first, i64 stride) const {
    return anchored(anchored(first) + (c - c_step) * stride) + c_step * stride;
  }
  /// The same for channel `c_first`, where channels lie side by side.
  template <class T>
  UPFUSE_INLINE const T* in_vector(const T* first) const {
    return in_channel(first, 1) - c_lane;
  }
};

}  // namespace upfuse
