#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/reference/operations.h"
#include "ir/reference/walk.h"

namespace upfuse::ir::reference {
namespace {

/// A kernel position and the input position that it reads.
struct Tap {
  int64_t kernel, input;
};

Ints spatial(const Ints& shape) { return {shape.begin() + 2, shape.end()}; }

/// The taps that feed the output at `place`, as offsets into the kernel and into an input plane.
std::vector<Tap> taps_of(const ConvOp& conv, const Ints& place, const Ints& input_size) {
  std::vector<Tap> taps{{0, 0}};
  for (size_t axis = 0; axis < place.size(); ++axis) {
    const int64_t stride = conv.stride[axis];
    std::vector<Tap> longer;
    for (int64_t k = 0; k < conv.kernel[axis]; ++k) {
      const int64_t reach = k * conv.dilation[axis] - conv.padding[axis];
      if (conv.transposed && (place[axis] - reach) % stride != 0) continue;
      const int64_t wanted = conv.transposed ? (place[axis] - reach) / stride : place[axis] * stride + reach;
      const int64_t i = fold_inside(conv.padding_mode, wanted, input_size[axis]);
      if (i < 0) continue;
      for (const Tap& tap : taps)
        longer.push_back({tap.kernel * conv.kernel[axis] + k, tap.input * input_size[axis] + i});
    }
    taps = std::move(longer);
  }
  return taps;
}

/// The window along one axis: `count` inputs from `first`, `step` apart, and its share of an average's divisor.
struct Window {
  int64_t first, count, step, divisor;
};

Window window_of(const PoolOp& pool, size_t axis, int64_t place, int64_t input_size, int64_t output_size) {
  if (pool.kind == PoolOp::AdaptiveAverage) {
    const int64_t first = place * input_size / output_size;
    const int64_t count = ceil_div((place + 1) * input_size, output_size) - first;
    return {first, count, 1, count};
  }
  const int64_t start = place * pool.stride[axis] - pool.padding[axis];
  const int64_t step = pool.dilation[axis];
  const int64_t skipped = std::max<int64_t>(0, ceil_div(-start, step));
  const int64_t count = std::min(pool.kernel[axis], ceil_div(input_size - start, step)) - skipped;
  const int64_t padded = std::min(pool.kernel[axis], input_size + pool.padding[axis] - start);
  return {start + skipped * step, count, step, pool.count_include_pad ? padded : count};
}

}  // namespace

Tensor convolve(const ConvOp& conv, const Tensor& x, const Tensor& weight, const Tensor* bias, const Ints& shape) {
  const int64_t inputs = x.shape[1];
  const int64_t outputs = shape[1];
  const int64_t group_inputs = inputs / conv.groups;
  const int64_t group_outputs = outputs / conv.groups;
  const int64_t kernel = product(conv.kernel);
  // Channels last, so that the inner loop runs through memory.
  std::vector<float> pixels(x.values.size());
  encode(x, {"", x.shape, DType::Float32, Layout::ChannelsLast}, pixels.data());
  std::vector<double> filters(weight.values.size());
  for (int64_t i = 0; i < std::ssize(filters); ++i) {
    const int64_t k = i / group_outputs / inputs;
    const int64_t in = i / group_outputs % inputs;
    const int64_t out = in / group_inputs * group_outputs + i % group_outputs;
    const int64_t pair = conv.transposed ? i % (inputs * group_outputs) : out * group_inputs + in % group_inputs;
    filters[i] = weight.values[pair * kernel + k];
  }

  const Ints input_size = spatial(x.shape);
  const int64_t input_plane = product(input_size);
  const int64_t plane = product(spatial(shape));
  Tensor result = zeros(shape);
  parallel_for(shape[0] * plane, 64, [&](int64_t begin, int64_t end) {
    std::vector<double> sums(outputs);
    Walk place(spatial(shape), begin % plane);
    for (int64_t pixel = begin; pixel < end; ++pixel, place.next()) {
      const int64_t n = pixel / plane;
      for (int64_t out = 0; out < outputs; ++out) sums[out] = bias != nullptr ? bias->values[out] : 0;
      for (const Tap& tap : taps_of(conv, place.index(), input_size)) {
        const float* source = &pixels[(n * input_plane + tap.input) * inputs];
        const double* filter = &filters[tap.kernel * inputs * group_outputs];
        for (double* sum = sums.data(); sum != sums.data() + outputs; sum += group_outputs) {
          for (int64_t in = 0; in < group_inputs; ++in, filter += group_outputs) {
            const double value = *source++;
            for (int64_t out = 0; out < group_outputs; ++out) sum[out] += value * filter[out];
          }
        }
      }
      float* target = &result.values[n * outputs * plane + pixel % plane];
      for (int64_t out = 0; out < outputs; ++out) target[out * plane] = static_cast<float>(sums[out]);
    }
  });
  return result;
}

Tensor linear(int axis, const Tensor& x, const Tensor& weight, const Tensor* bias, const Ints& shape) {
  const Ints strides = strides_of(x.shape);
  const int64_t inputs = x.shape[axis];
  return tabulate(shape, [&](const Ints& index) {
    const int64_t out = index[axis];
    const float* row = &x.values[offset_of(index, strides) - out * strides[axis]];
    double sum = bias != nullptr ? bias->values[out] : 0;
    for (int64_t in = 0; in < inputs; ++in) sum += double{row[in * strides[axis]]} * weight.values[out * inputs + in];
    return sum;
  });
}

Tensor pool(const PoolOp& pool, const Tensor& x, const Ints& shape) {
  const Ints strides = strides_of(x.shape);
  return tabulate(shape, [&](const Ints& index) {
    std::array<Window, 3> w{{{0, 1, 0, 1}, {0, 1, 0, 1}, {0, 1, 0, 1}}};
    const float* first = &x.values[index[0] * strides[0] + index[1] * strides[1]];
    for (size_t axis = 2; axis < shape.size(); ++axis) {
      Window& window = w[axis - 2] = window_of(pool, axis - 2, index[axis], x.shape[axis], shape[axis]);
      first += window.first * strides[axis];
      window.step *= strides[axis];
    }
    double sum = 0;
    double peak = -std::numeric_limits<double>::infinity();
    for (int64_t i = 0; i < w[0].count; ++i) {
      for (int64_t j = 0; j < w[1].count; ++j) {
        for (int64_t k = 0; k < w[2].count; ++k) {
          const double value = first[i * w[0].step + j * w[1].step + k * w[2].step];
          sum += value;
          if (value > peak || std::isnan(value)) peak = value;
        }
      }
    }
    return pool.kind == PoolOp::Max ? peak : sum / static_cast<double>(w[0].divisor * w[1].divisor * w[2].divisor);
  });
}

}  // namespace upfuse::ir::reference
