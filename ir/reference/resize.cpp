#include <algorithm>
#include <cmath>

#include "ir/reference/operations.h"
#include "ir/reference/walk.h"

namespace upfuse::ir::reference {
namespace {

struct Tap {
  int64_t input;
  double weight;
};

/// Keys' cubic convolution kernel, with PyTorch's parameter.
double cubic(double distance) {
  constexpr double kA = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? (kA + 2) * d * d * d - (kA + 3) * d * d + 1 : kA * (d * d * d - 5 * d * d + 8 * d - 4);
}

/// What output `place` of `outputs` is made of, along one axis.
std::vector<Tap> taps_of(const ResizeOp& resize, size_t axis, int64_t place, int64_t inputs, int64_t outputs) {
  if (inputs == outputs) return {{place, 1}};
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const double step = resize.factors.empty() ? real(inputs) / real(outputs) : 1 / resize.factors[axis - 2];
  if (resize.mode == ResizeOp::Nearest || resize.mode == ResizeOp::NearestExact) {
    // Which element is nearest depends on the rounding, so this is in float32, as in PyTorch.
    const float scale =
        resize.factors.empty() ? static_cast<float>(inputs) / static_cast<float>(outputs) : static_cast<float>(step);
    const auto point = static_cast<float>(real(place) + (resize.mode == ResizeOp::Nearest ? 0 : 0.5));
    return {{std::min(static_cast<int64_t>(point * scale), inputs - 1), 1}};
  }
  const double point = resize.align_corners ? real(place) * real(inputs - 1) / real(std::max<int64_t>(1, outputs - 1))
                                            : (real(place) + 0.5) * step - 0.5;
  const int64_t reach = resize.mode == ResizeOp::Linear ? 1 : 2;
  const auto below = static_cast<int64_t>(std::floor(point));
  std::vector<Tap> taps;
  for (int64_t i = below + 1 - reach; i <= below + reach; ++i) {
    const double distance = point - real(i);
    taps.push_back({std::clamp<int64_t>(i, 0, inputs - 1), reach == 1 ? 1 - std::abs(distance) : cubic(distance)});
  }
  return taps;
}

}  // namespace

Tensor resize(const ResizeOp& resize, const Tensor& x, const Ints& shape) {
  Tensor result = x;
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    std::vector<std::vector<Tap>> taps(shape[axis]);
    for (int64_t i = 0; i < shape[axis]; ++i) taps[i] = taps_of(resize, axis, i, x.shape[axis], shape[axis]);
    const Ints strides = strides_of(result.shape);
    Ints next = result.shape;
    next[axis] = shape[axis];
    result = tabulate(next, [&](const Ints& index) {
      const int64_t first = offset_of(index, strides) - index[axis] * strides[axis];
      double sum = -0.0;
      for (const Tap& tap : taps[index[axis]]) sum += tap.weight * result.values[first + tap.input * strides[axis]];
      return sum;
    });
  }
  return result;
}

}  // namespace upfuse::ir::reference
