#pragma once

// A convolution in plain multiply-adds: for few channels, depthwise, `math: ieee`, and any geometry at all.
// The weights are floats in the order [channel tile][tap][input channel of the group][channel of the tile].

#include "plain_jobs.cuh"

namespace upfuse {

template <class K>
class FmaConvolution {
 public:
  using Sums = Fragment<K, typename K::Level0>;

  UPFUSE_INLINE explicit FmaConvolution(const Job<K>& job) : job_(job) {}

  UPFUSE_INLINE Sums run() {
    sums_ = compute<typename K::Level0>(job_, [&](const Spot& at) { return job_.k.bias(at); });
    constexpr Int3 first = K::first_offset, last = K::last_offset;
    // When unrolled, which phase takes which tap is settled at compile time.
    constexpr int kUnroll = K::unrolls ? 1024 : 1;
#pragma unroll(kUnroll)
    for (int d = first.d; d <= last.d; ++d) {
      if (!any_tap<&Int3::d>(d)) continue;
#pragma unroll(kUnroll)
      for (int h = first.h; h <= last.h; ++h) {
        if (!any_tap<&Int3::h>(h)) continue;
#pragma unroll(kUnroll)
        for (int w = first.w; w <= last.w; ++w) {
          if (any_tap<&Int3::w>(w)) add_offset({d, h, w});
        }
      }
    }
    return sums_;
  }

 private:
  using T = Tiling<K>;

  /// The tap through which the input `offset` from the cell's own feeds `phase` of this job, or -1.
  template <int Int3::*Axis>
  UPFUSE_INLINE int tap(int phase, int offset) const {
    constexpr int down = K::down.*Axis, up = K::up.*Axis, dilation = K::dilation.*Axis, kernel = K::kernel.*Axis;
    constexpr int shift = K::shift.*Axis + down * (K::origin.*Axis);
    const int reach = down * (job_.first_phase.*Axis + phase) + shift - up * offset;
    return reach % dilation == 0 && within(reach / dilation, kernel) ? reach / dilation : -1;
  }

  template <int Int3::*Axis>
  UPFUSE_INLINE bool any_tap(int offset) const {
    constexpr int kPhases = K::pass.*Axis;
    bool any = false;
#pragma unroll
    for (int phase = 0; phase < kPhases; ++phase) any |= tap<Axis>(phase, offset) >= 0;
    return any;
  }

  UPFUSE_INLINE float input(int row, Int3 offset, int column, int channel) const {
    constexpr Int3 step = K::step;
    const Int3 p = job_.cells[row].place * step + offset;
    const bool inside = job_.cells[row].live & job_.k.input_size().holds(p);
    Spot at = job_.template spot<typename K::Level0>(row, 0, column);
    // In a depthwise convolution the input's channels are the output's, and are loaded in the same vectors.
    if constexpr (!K::mixes_groups || K::group_inputs > 1 || K::group_outputs > 1) {
      at.c = (K::mixes_groups ? at.c : job_.first_channel) / K::group_outputs * K::group_inputs + channel;
      if constexpr (K::groups == 1) at.c = channel;
      at.c_step = K::group_inputs <= 4 ? channel : 0;
    }
    at.d = inside ? p.d : 0;
    at.h = inside ? p.h : 0;
    at.w = inside ? p.w : 0;
    const float value = job_.k.input(at);
    return inside ? value : 0.0f;
  }

  UPFUSE_INLINE void add_offset(Int3 offset) {
    constexpr Int3 pass = K::pass, kernel = K::kernel;
    constexpr int kInputs = K::mixes_groups ? T::kColumns : 1;
    constexpr i64 kTapWeights = i64(K::group_inputs) * K::tile_channels;
    const float* const weights = static_cast<const float*>(job_.k.weights()) +
                                 job_.channel_tile * kTapWeights * kernel.volume() + job_.lane() * T::kColumns;
#pragma unroll(K::group_inputs <= 4 ? 4 : 2)
    for (int channel = 0; channel < K::group_inputs; ++channel) {
      float x[K::rows][kInputs];
#pragma unroll
      for (int i = 0; i < K::rows * kInputs; ++i)
        x[i / kInputs][i % kInputs] = input(i / kInputs, offset, i % kInputs, channel);
#pragma unroll
      for (int phase = 0; phase < T::kPhases; ++phase) {
        const Int3 p = pass.point(phase);
        const Int3 k{tap<&Int3::d>(p.d, offset.d), tap<&Int3::h>(p.h, offset.h), tap<&Int3::w>(p.w, offset.w)};
        if ((k.d | k.h | k.w) < 0) continue;
        const float* const row_of_weights = weights + kernel.index(k) * kTapWeights + channel * K::tile_channels;
#pragma unroll
        for (int column = 0; column < T::kColumns; ++column) {
          const float weight = load<(T::kColumns & -T::kColumns)>(row_of_weights, column);
#pragma unroll
          for (int row = 0; row < K::rows; ++row) {
            float& sum = sums_.values[row][phase][column];
            sum = fmaf(x[row][column % kInputs], weight, sum);
          }
        }
      }
    }
  }

  const Job<K>& job_;
  Sums sums_;
};

template <class K>
UPFUSE_INLINE void run_fma_kernel(const K& k) {
  run_jobs(k, [](const Job<K>& job) UPFUSE_INLINED { return FmaConvolution<K>(job).run(); });
}

}  // namespace upfuse
