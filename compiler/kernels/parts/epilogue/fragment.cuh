#pragma once

// What every epilogue is written over. A job says which element each of a thread's registers holds. It has `kRows` rows
// of `kPhases` pixels, and `kColumns` channels of each.

#include "memory.cuh"
#include "spot.cuh"

namespace upfuse {

/// The conv's output after pools of `Pool` in all, with its channels or reduced over them, and the same for its width.
/// Vector accesses along w are `Vector` long.
template <Int3 Pool, bool Channels, bool Width, int Vector>
struct Level {
  static constexpr Int3 pool = Pool;
  static constexpr bool channels = Channels, width = Width;
  static constexpr int vector = Vector;
};
using Whole = Level<Int3{1, 1, 1}, true, true, 1>;

template <class J>
concept EpilogueJob = requires(const J& job, int row, int phase, int column) {
  // No channel of a thread lies `kChannelSpan` from its first.
  declared(J::kRows, J::kPhases, J::kColumns, J::kChannelSpan, J::kPacesStores, J::kStreamsOutput);
  // These may lie outside the tensor.
  declared(job.sample(row), job.template pixel<Whole>(row, phase), job.channel(column));
  declared(J::template phase_distance<Whole>(phase), J::channel_distance(column));
  declared(job.template size<Whole>(), job.template has_pixel<Whole>(row, phase), job.has_channel(column));
  // This is moved inside, so that loading there is always safe.
  declared(job.template spot<Whole>(row, phase, column));
};

/// A thread's share of one value of level `L` in one job.
template <class J, class L = Whole>
struct Fragment {
  static constexpr int kPhases = (J::kPhases / L::pool).volume(), kPixels = J::kRows * kPhases;
  static constexpr int kColumns = L::channels ? J::kColumns : 1;
  float values[J::kRows][kPhases][kColumns];

  UPFUSE_INLINE float operator[](const Spot& at) const {
    if constexpr (L::channels) return values[at.row][at.phase][at.column] + at.zero;
    float value = values[at.row][at.phase][0];
#pragma unroll
    for (int i = 1; i < at.turns; ++i) value = at.turn == i ? values[at.row][at.phase + i][0] : value;
    return value;
  }
  /// In an expression with a value that has no channels, only that needs the zero. All channels share the sum.
  UPFUSE_INLINE float beside_reduced(const Spot& at) const {
    return L::channels ? values[at.row][at.phase][at.column] : (*this)[at] + at.zero;
  }

  /// Of `value(row, phase, column)`, unrolled.
  template <class Value>
  static UPFUSE_INLINE Fragment of(const Value& value) {
    Fragment result;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
#pragma unroll
      for (int row = 0; row < J::kRows; ++row) {
#pragma unroll
        for (int phase = 0; phase < kPhases; ++phase) result.values[row][phase][column] = value(row, phase, column);
      }
    }
    return result;
  }
};

}  // namespace upfuse
