#pragma once

// A reducer starts empty, takes values with `add` and other partial results with `merge`.
// Its `state` is `kFields` plain floats, so that it can be shuffled, padded to `kFloats` for storing.

#include "math.cuh"
#include "memory.cuh"

namespace upfuse {

struct Sum {
  static constexpr int kFields = 1, kFloats = 1;
  float state[kFloats] = {-0.0f};

  UPFUSE_INLINE void add(float x) { state[0] += x; }
  UPFUSE_INLINE void merge(const Sum& other) { add(other.state[0]); }
  UPFUSE_INLINE float field(int) const { return state[0]; }
};

template <bool Largest>
struct Extreme {
  static constexpr int kFields = 1, kFloats = 1;
  float state[kFloats] = {Largest ? -infinity() : infinity()};

  UPFUSE_INLINE void add(float x) { state[0] = Largest ? maximum(state[0], x) : minimum(state[0], x); }
  UPFUSE_INLINE void merge(const Extreme& other) { add(other.state[0]); }
  UPFUSE_INLINE float field(int) const { return state[0]; }
};
using Max = Extreme<true>;
using Min = Extreme<false>;

/// Mean and variance. It keeps squares about the running mean, so a large mean costs no digits.
struct Moments {
  static constexpr int kFields = 3, kFloats = 4;
  enum { kCount, kMean, kSquares };
  float state[kFloats] = {};

  UPFUSE_INLINE void add(float x) { merge({{1.0f, x, -0.0f}}); }
  UPFUSE_INLINE void merge(const Moments& other) {
    const float count = state[kCount] + other.state[kCount];
    const float step = other.state[kMean] - state[kMean];
    const float shift = step * (other.state[kCount] * fast_reciprocal(fmaxf(count, 1.0f)));
    state[kSquares] += fmaf(shift * state[kCount], step, other.state[kSquares]);
    state[kMean] = state[kCount] == 0.0f ? other.state[kMean] : state[kMean] + shift;
    state[kCount] = count;
  }
  UPFUSE_INLINE float field(int index) const {
    return index == 0 ? state[kMean] : divide(state[kSquares], state[kCount]);
  }
};

/// The maximum, and the sum of exp(x - maximum), in one pass.
struct ExpSum {
  static constexpr int kFields = 2, kFloats = 2;
  enum { kPeak, kSum };
  float state[kFloats] = {-infinity(), 0.0f};

  UPFUSE_INLINE void add(float x) { merge({{x, 1.0f}}); }
  UPFUSE_INLINE void merge(const ExpSum& other) {
    const float peak = maximum(state[kPeak], other.state[kPeak]);
    const float base = peak == -infinity() ? 0.0f : peak;
    state[kSum] = state[kSum] * fast_exp(state[kPeak] - base) + other.state[kSum] * fast_exp(other.state[kPeak] - base);
    state[kPeak] = peak;
  }
  UPFUSE_INLINE float field(int index) const { return state[index]; }
};

/// The state of those `values` that are `inside`. As all are at hand, a first pass can find their mean or maximum.
template <class Reducer, int Count>
UPFUSE_INLINE Reducer summarise(const float (&values)[Count], const bool (&inside)[Count]) {
  Reducer result;
  if constexpr (is_same<Reducer, Moments>) {
    float count = 0.0f, squares = 0.0f;
#pragma unroll
    for (int i = 0; i < Count; ++i) count += inside[i] ? 1.0f : 0.0f;
    const float mean = summarise<Sum>(values, inside).field(0) * fast_reciprocal(fmaxf(count, 1.0f));
#pragma unroll
    for (int i = 0; i < Count; ++i) squares = inside[i] ? fmaf(values[i] - mean, values[i] - mean, squares) : squares;
    result = {{count, mean, squares}};
  } else if constexpr (is_same<Reducer, ExpSum>) {
    const float peak = summarise<Max>(values, inside).field(0), base = peak == -infinity() ? 0.0f : peak;
    float terms[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) terms[i] = fast_exp(values[i] - base);
    result = {{peak, summarise<Sum>(terms, inside).field(0)}};
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      Reducer next = result;
      next.add(values[i]);
      result.state[0] = inside[i] ? next.state[0] : result.state[0];
    }
  }
  return result;
}

/// Merges the lanes whose indices differ only in the bits from `Low` up to below `High`.
/// All of them get the same bits: the lower lane's part always comes first.
template <int Low, int High, class Reducer>
UPFUSE_INLINE Reducer merge_lanes(Reducer own) {
#pragma unroll
  for (int mask = Low; mask < High; mask *= 2) {
    Reducer other;
#pragma unroll
    for (int i = 0; i < Reducer::kFields; ++i) {
      other.state[i] = shuffle_xor(own.state[i], mask);
      if (Reducer::kFields > 1 && (lane_index() & mask)) {
        const float higher = own.state[i];
        own.state[i] = other.state[i];
        other.state[i] = higher;
      }
    }
    own.merge(other);
  }
  return own;
}

/// Partial results in a buffer, for another kernel to merge.
template <class Reducer, class Index>
UPFUSE_INLINE Reducer load_partial(const float* partials, Index index) {
  Reducer partial;
#pragma unroll
  for (int i = 0; i < Reducer::kFloats; ++i) {
    partial.state[i] = load<Reducer::kFloats>(partials + i64(index) * Reducer::kFloats, i);
  }
  return partial;
}

template <class Reducer, class Index>
UPFUSE_INLINE void store_partial(float* partials, Index index, const Reducer& partial, bool condition) {
  store<Reducer::kFloats>(partials + i64(index) * Reducer::kFloats, condition, [&](int i) { return partial.state[i]; });
}

template <class Reducer>
UPFUSE_INLINE void share(u32 address, const Reducer& partial, bool condition = true) {
#pragma unroll
  for (int i = 0; i < Reducer::kFields; ++i) store_shared<4>(address + 4 * i, {as_bits(partial.state[i])}, condition);
}

template <class Reducer>
UPFUSE_INLINE Reducer shared_partial(u32 address) {
  Reducer partial;
#pragma unroll
  for (int i = 0; i < Reducer::kFields; ++i) partial.state[i] = as_float(load_shared<4>(address + 4 * i).word[0]);
  return partial;
}

}  // namespace upfuse
