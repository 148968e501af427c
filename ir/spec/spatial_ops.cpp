#include <cmath>

#include "ir/spec/limits.h"
#include "ir/spec/op_readers.h"
#include "ir/text.h"

namespace upfuse::ir {
namespace {

int64_t span_of(int64_t kernel, int64_t dilation) { return dilation * (kernel - 1) + 1; }

void require_short_spans(const OpContext& op, const Ints& kernel, const Ints& dilation) {
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (span_of(kernel[i], dilation[i]) > kMaxAxis / 2) {
      op.arguments.place_of("dilation").fail(str("the dilated kernel spans more than ", kMaxAxis / 2, " elements"));
    }
  }
}

Shape transposed_sizes(const OpContext& op, ConvOp& conv) {
  conv.padding = op.per_axis("padding", 0, op.for_all_axes(0));
  const Ints extra = op.per_axis("output_padding", 0, op.for_all_axes(0));
  Shape sizes;
  for (int i = 0; i < op.rank() - 2; ++i) {
    if (extra[i] >= std::max(conv.stride[i], conv.dilation[i])) {
      op.arguments.place_of("output_padding")
          .fail(str("output_padding ", extra[i], " must be smaller than the stride (", conv.stride[i],
                    ") or the dilation (", conv.dilation[i], ")"));
    }
    sizes.push_back((op.input[i + 2] - 1) * conv.stride[i] +
                    (span_of(conv.kernel[i], conv.dilation[i]) - 2 * conv.padding[i] + extra[i]));
    op.require_not_empty(sizes.back(), i + 2, "padding");
  }
  return sizes;
}

Shape forward_sizes(const OpContext& op, ConvOp& conv) {
  const std::optional<Item> padding = op.arguments.find("padding");
  const bool by_word = padding && padding->is_scalar() && !padding->as_number();
  const bool same = by_word && padding->choice({"valid", "same"}) == 1;
  conv.padding = by_word ? op.for_all_axes(0) : op.per_axis("padding", 0, op.for_all_axes(0));
  if (const auto mode = op.arguments.find("padding_mode"))
    conv.padding_mode = static_cast<Boundary>(mode->choice({"zeros", "reflect", "replicate", "circular"}));
  Shape sizes;
  for (int i = 0; i < op.rank() - 2; ++i) {
    const int64_t span = span_of(conv.kernel[i], conv.dilation[i]);
    if (same && conv.stride[i] != 1) padding->fail("padding 'same' needs stride 1");
    if (same) conv.padding[i] = (span - 1) / 2;
    const int64_t after = same ? span / 2 : conv.padding[i];
    op.require_margins(conv.padding_mode, i + 2, conv.padding[i], after, op.arguments.place_of("padding"));
    if (conv.padding_mode != Boundary::Constant) {
      op.scope.require(kMaxAxis - op.input[i + 2] - (conv.padding[i] + after), op.arguments.place_of("padding"),
                       str("the padded input of conv ", quote(op.name), " is longer than ", kMaxAxis));
    }
    sizes.push_back(same ? op.input[i + 2]
                         : floor_div(op.input[i + 2] + (2 * conv.padding[i] - span), conv.stride[i]) + 1);
    op.require_not_empty(sizes.back(), i + 2, "kernel_size");
  }
  return sizes;
}

/// Keeps random outputs near unit variance.
float weight_bound(const ConvOp& conv, int64_t inputs_per_group) {
  double taps = 1;
  for (size_t i = 0; i < conv.kernel.size(); ++i) {
    taps *= static_cast<double>(conv.kernel[i]) / static_cast<double>(conv.transposed ? conv.stride[i] : 1);
  }
  return static_cast<float>(std::sqrt(3 / (static_cast<double>(inputs_per_group) * std::max(1.0, taps))));
}

}  // namespace

ReadOp read_conv(const OpContext& op) {
  op.require_rank(3, 5);
  const Fields& arguments = op.arguments;
  const int64_t inputs = op.fixed_size(1);
  const int64_t outputs = arguments.require("out_channels").integer(1, kMaxAxis);
  if (const auto given = arguments.find("in_channels"); given && given->integer(1, kMaxAxis) != inputs) {
    given->fail(str("in_channels is ", given->text(), ", but the input has ", inputs, " channels"));
  }
  ConvOp conv{};
  conv.transposed = op.kind == "conv_transpose";
  conv.kernel = op.per_axis("kernel_size", 1);
  conv.stride = op.per_axis("stride", 1, op.for_all_axes(1));
  conv.dilation = op.per_axis("dilation", 1, op.for_all_axes(1));
  conv.groups = arguments.find("groups") ? arguments.require("groups").integer(1, kMaxAxis) : 1;
  if (inputs % conv.groups != 0 || outputs % conv.groups != 0) {
    arguments.place_of("groups").fail(str("groups (", conv.groups, ") must divide the input's channels (", inputs,
                                          ") and out_channels (", outputs, ")"));
  }
  require_short_spans(op, conv.kernel, conv.dilation);
  Shape shape = conv.transposed ? transposed_sizes(op, conv) : forward_sizes(op, conv);
  shape.insert(shape.begin(), {op.input[0], outputs});

  Ints weight = conv.kernel;
  weight.insert(weight.begin(),
                {conv.transposed ? inputs : outputs, (conv.transposed ? outputs : inputs) / conv.groups});
  const float bound = weight_bound(conv, inputs / conv.groups);
  conv.weight = op.add_weight("weight", weight, -bound, bound);
  if (arguments.flag("bias", true)) conv.bias = op.add_weight("bias", {outputs}, -0.5F, 0.5F);
  return {conv, shape};
}

ReadOp read_linear(const OpContext& op) {
  op.require_rank(1, 5);
  const Fields& arguments = op.arguments;
  const int axis = arguments.find("dim") ? op.axis(arguments.require("dim")) : op.rank() - 1;
  const int64_t inputs = op.fixed_size(axis);
  const int64_t outputs = arguments.require("out_features").integer(1, kMaxAxis);
  if (const auto given = arguments.find("in_features"); given && given->integer(1, kMaxAxis) != inputs) {
    given->fail(str("in_features is ", given->text(), ", but the input has ", inputs));
  }
  const std::optional<Item> math = arguments.find("math");
  const float bound = weight_bound({}, inputs);
  LinearOp linear{axis, math ? static_cast<Math>(math->choice({"tf32", "ieee"})) : op.scope.spec().math,
                  op.add_weight("weight", {outputs, inputs}, -bound, bound)};
  if (arguments.flag("bias", true)) linear.bias = op.add_weight("bias", {outputs}, -0.5F, 0.5F);
  Shape shape = op.input;
  shape[axis] = outputs;
  return {linear, shape};
}

ReadOp read_pool(const OpContext& op) {
  op.require_rank(3, 5);
  PoolOp pool{op.kind == "max_pool" ? PoolOp::Max : PoolOp::Average};
  pool.kernel = op.per_axis("kernel_size", 1);
  pool.stride = op.per_axis("stride", 1, pool.kernel);
  pool.padding = op.per_axis("padding", 0, op.for_all_axes(0));
  pool.dilation = op.per_axis("dilation", 1, op.for_all_axes(1));
  pool.count_include_pad = op.arguments.flag("count_include_pad", true);
  require_short_spans(op, pool.kernel, pool.dilation);
  const bool ceil_mode = op.arguments.flag("ceil_mode", false);
  Shape shape = op.input;
  for (int i = 0; i < op.rank() - 2; ++i) {
    if (2 * pool.padding[i] > pool.kernel[i]) {
      op.arguments.place_of("padding").fail(
          str("padding ", pool.padding[i], " is more than half of kernel_size ", pool.kernel[i]));
    }
    Size& size = shape[i + 2];
    const int64_t extra = 2 * pool.padding[i] - span_of(pool.kernel[i], pool.dilation[i]);
    // In ceil mode the last window must still start before the input ends.
    size = ceil_mode ? ceil_div(size + std::min(extra + pool.stride[i], pool.padding[i]), pool.stride[i])
                     : floor_div(size + extra, pool.stride[i]) + 1;
    op.require_not_empty(size, i + 2, "kernel_size");
  }
  return {pool, shape};
}

ReadOp read_adaptive_pool(const OpContext& op) {
  op.require_rank(3, 5);
  const std::vector<Item> entries = op.spatial_entries("output_size");
  Shape shape = op.input;
  for (int i = 0; i < op.rank() - 2; ++i) {
    if (!entries[i].is_null()) shape[i + 2] = entries[i].integer(1, kMaxAxis);
  }
  return {PoolOp{PoolOp::AdaptiveAverage}, shape};
}

}  // namespace upfuse::ir
