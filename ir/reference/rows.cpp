#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/operations.h"
#include "ir/reference/walk.h"

namespace upfuse::ir::reference {
namespace {

using Row = std::vector<double>;

/// Calls `visit(index, row)` with the elements along `axes`, for each index of the other axes.
/// Rows are written to `rewritten` afterwards, if it is given.
void for_each_row(const Tensor& x, const Ints& shape, const std::vector<int>& axes, Tensor* rewritten,
                  const std::function<void(int64_t, Row&)>& visit) {
  Ints outer = shape;
  Ints inner(shape.size(), 1);
  for (const int axis : axes) std::swap(outer[axis], inner[axis]);
  const Ints strides = strides_of(shape);
  Ints offsets;
  Walk within(inner);
  for (int64_t i = product(inner); i > 0; --i, within.next()) offsets.push_back(offset_of(within.index(), strides));
  if (offsets.empty()) return;

  parallel_for(product(outer), kElementGrain / 8 / std::ssize(offsets), [&](int64_t begin, int64_t end) {
    Row row(offsets.size());
    Walk walk(outer, begin);
    for (int64_t index = begin; index < end; ++index, walk.next()) {
      const int64_t start = offset_of(walk.index(), strides);
      for (size_t i = 0; i < row.size(); ++i) row[i] = x.values[start + offsets[i]];
      visit(index, row);
      for (size_t i = 0; rewritten != nullptr && i < row.size(); ++i) {
        rewritten->values[start + offsets[i]] = static_cast<float>(row[i]);
      }
    }
  });
}

double sum_of(const Row& row) { return std::accumulate(row.begin(), row.end(), 0.0); }
double mean_of(const Row& row) { return sum_of(row) / static_cast<double>(row.size()); }

double extreme_of(const Row& row, double sign) {
  double best = row[0];
  for (const double value : row) {
    if (sign * value > sign * best || std::isnan(value)) best = value;
  }
  return best;
}

double sum_of_exponentials(const Row& row, double shift) {
  double sum = 0;
  for (const double value : row) sum += std::exp(value - shift);
  return sum;
}

double reduce_row(ReduceOp::Kind kind, const Row& row) {
  switch (kind) {
    case ReduceOp::Sum: return sum_of(row);
    case ReduceOp::Mean: return mean_of(row);
    case ReduceOp::Max: return extreme_of(row, 1);
    case ReduceOp::Min: return extreme_of(row, -1);
    case ReduceOp::LogSumExp: break;
  }
  const double peak = extreme_of(row, 1);
  return std::isinf(peak) ? peak : peak + std::log(sum_of_exponentials(row, peak));
}

}  // namespace

Tensor softmax(const SoftmaxOp& softmax, const Tensor& x) {
  Tensor result = zeros(x.shape);
  for_each_row(x, x.shape, softmax.axes, &result, [&](int64_t, Row& row) {
    const double peak = extreme_of(row, 1);
    const double sum = sum_of_exponentials(row, peak);
    for (double& value : row) value = softmax.log ? value - peak - std::log(sum) : std::exp(value - peak) / sum;
  });
  return result;
}

Tensor reduce(const ReduceOp& reduce, const Tensor& x, const Ints& shape) {
  Tensor result = zeros(shape);
  for_each_row(x, x.shape, reduce.axes, nullptr, [&](int64_t index, Row& row) {
    result.values[index] = static_cast<float>(reduce_row(reduce.kind, row));
  });
  return result;
}

Tensor standardise(const NormOp& norm, const Tensor& x) {
  Ints shape = x.shape;
  std::vector<int> axes = norm.axes;
  if (norm.channel_block > 1) {
    const int64_t groups = shape[1] / norm.channel_block;
    shape = {shape[0], groups, product(std::span(shape).subspan(1)) / groups};
    axes = {2};
  }
  Tensor result = zeros(x.shape);
  for_each_row(x, shape, axes, &result, [&](int64_t, Row& row) {
    const double mean = norm.subtracts_mean ? mean_of(row) : 0;
    double squares = 0;
    for (const double value : row) squares += (value - mean) * (value - mean);
    const double deviation = std::sqrt(squares / static_cast<double>(row.size()) + norm.eps);
    for (double& value : row) value = (value - mean) / deviation;
  });
  return result;
}

}  // namespace upfuse::ir::reference
