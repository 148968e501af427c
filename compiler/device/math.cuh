#pragma once

// The scalar functions that ir/functions.cpp names. Each formula is chosen for its op and tested against double
// precision; docs/numerics.md gives the bounds.

#include "primitives.cuh"

namespace upfuse {

UPFUSE_INLINE float infinity() { return as_float(0x7f800000u); }
UPFUSE_INLINE float not_a_number() { return as_float(0x7fffffffu); }

UPFUSE_INLINE float clamp(float x, float low, float high) { return minimum(maximum(x, low), high); }
UPFUSE_INLINE float neg(float x) { return -x; }
UPFUSE_INLINE float reciprocal(float x) { return divide(1.0f, x); }
UPFUSE_INLINE float relu(float x) { return maximum(x, 0.0f); }
UPFUSE_INLINE float relu6(float x) { return clamp(x, 0.0f, 6.0f); }
UPFUSE_INLINE float leaky_relu(float x, float slope) { return x > 0 ? x : x * slope; }
UPFUSE_INLINE float zero_if_infinite(float x) { return fabsf(x) == infinity() ? 0.0f : x; }
UPFUSE_INLINE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }
UPFUSE_INLINE float sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp(-x)); }
UPFUSE_INLINE float silu(float x) { return x * sigmoid(x); }
UPFUSE_INLINE float hardsigmoid(float x) { return clamp(x + 3.0f, 0.0f, 6.0f) * (1.0f / 6.0f); }
UPFUSE_INLINE float hardswish(float x) { return x * hardsigmoid(x); }

/// tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2), so one exponential does. From 20 on the quotient is 1.
UPFUSE_INLINE float mish(float x) {
  const float e = fast_exp(fminf(x, 20.0f));
  const float n = e * (e + 2.0f);
  return x * (n * fast_reciprocal(n + 2.0f));
}

UPFUSE_INLINE float softplus(float x, float beta, float threshold) {
  const float scaled = x * beta;
  return choose(scaled > threshold, x, divide(maximum(scaled, 0.0f) + log1pf(fast_exp(-fabsf(scaled))), beta));
}

template <class... Rest>
UPFUSE_INLINE float polynomial(float x, float constant, Rest... higher) {
  if constexpr (sizeof...(Rest) == 0) {
    return constant;
  } else {
    return fmaf(polynomial(x, higher...), x, constant);
  }
}

/// Near 0, where exp(x) - 1 would cancel, the series stands in for it.
UPFUSE_INLINE float elu(float x, float alpha) {
  const float series = x * polynomial(x, 1.0f, 0.5f, 1.0f / 6, 1.0f / 24, 1.0f / 120);
  return choose(x > 0.0f, x, alpha * choose(x > -0.125f, series, fast_exp(x) - 1.0f));
}

/// The polynomial is a fit of log2 of the normal distribution's tail, and falls without bound beyond the fitted range.
UPFUSE_INLINE float gelu(float x) {
  const float tail = fast_exp2(polynomial(fabsf(x), -1.0f, -1.15111232f, -0.459137708f, -0.0527282394f, 7.4146688e-3f,
                                          -4.12030611e-4f, -7.1751434e-5f, 1.55527141e-5f, -8.95507867e-7f));
  return x * (x > 0.0f ? 1.0f - tail : tail);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u).
UPFUSE_INLINE float gelu_tanh(float x) { return x * sigmoid(x * fmaf(x * x, 0.0713548163f, 1.59576912f)); }

// Out of line: the library's reduction of huge angles is long, and an epilogue repeats its ops a hundred times.
__device__ __noinline__ inline float library_sine(float x, bool cosine) { return cosine ? cosf(x) : sinf(x); }

/// For short angles. Reduces x to [-pi/2, pi/2] by a whole number of half turns, or for the cosine by that number less
/// a half.
template <bool Cosine>
UPFUSE_INLINE float wave(float x) {
  constexpr float kRounder = 12582912.0f;  // adding 1.5 * 2^23 leaves a whole number in the low bits
  const float rounded = fmaf(x, 0.318309886f, Cosine ? 0.5f : 0.0f) + kRounder;
  const float turns = (rounded - kRounder) - (Cosine ? 0.5f : 0.0f);
  const float r = fmaf(turns, 3.55271368e-15f, fmaf(turns, 8.74227766e-8f, fmaf(turns, -3.14159274f, x)));
  const float sine = r * polynomial(r * r, 1.0f, -0.166666597f, 8.33307672e-3f, -1.98102818e-4f, 2.60702245e-6f);
  return as_float(as_bits(sine) ^ (as_bits(rounded) << 31));
}

template <bool Cosine = false>
UPFUSE_INLINE float sine(float x) {
  constexpr float kLargestShortAngle = 1e5f;
  return fabsf(x) > kLargestShortAngle ? library_sine(x, Cosine) : wave<Cosine>(x);
}
UPFUSE_INLINE float cosine(float x) { return sine<true>(x); }

/// The sine's error grows with the angle, but no faster than the rounding of x.
UPFUSE_INLINE float snake(float x, float frequency, float amplitude) {
  const float wave = fast_sine(x * frequency);
  return fmaf(wave * wave, amplitude, x);
}

}  // namespace upfuse
