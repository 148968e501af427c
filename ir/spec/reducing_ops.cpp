#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/spec/limits.h"
#include "ir/spec/op_readers.h"
#include "ir/text.h"

namespace upfuse::ir {
namespace {

std::vector<int> axes_from(int first, int rank) {
  std::vector<int> axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

ReadOp finish_norm(const OpContext& op, NormOp norm, bool affine_by_default) {
  const double usual_eps = norm.subtracts_mean ? 1e-5 : std::numeric_limits<float>::epsilon();
  norm.eps = static_cast<float>(op.arguments.number("eps", usual_eps));
  if (!(norm.eps >= 0)) op.arguments.place_of("eps").fail("eps must not be negative");
  if (op.arguments.flag("affine", affine_by_default)) {
    Ints shape;
    for (const int axis : norm.weight_axes) shape.push_back(op.fixed_size(axis));
    norm.weight = op.add_weight("weight", shape, 0.5F, 1.5F);
    if (norm.subtracts_mean) norm.bias = op.add_weight("bias", shape, -0.5F, 0.5F);
  }
  return {norm, op.input};
}

NormOp norm_along_dim(const OpContext& op) {
  op.require_rank(1, kMaxRank);
  const std::optional<Item> dim = op.arguments.find("dim");
  const std::vector<int> axes = dim ? op.axes(*dim) : std::vector{op.rank() - 1};
  return {axes, 1, axes};
}

}  // namespace

ReadOp read_softmax(const OpContext& op) {
  return {SoftmaxOp{op.kind == "log_softmax", op.axes(op.arguments.require("dim"))}, op.input};
}

ReadOp read_reduction(const OpContext& op) {
  const ReduceOp::Kind kind = op.kind == "sum"    ? ReduceOp::Sum
                              : op.kind == "mean" ? ReduceOp::Mean
                              : op.kind == "amax" ? ReduceOp::Max
                              : op.kind == "amin" ? ReduceOp::Min
                                                  : ReduceOp::LogSumExp;
  const bool all = kind != ReduceOp::LogSumExp && !op.arguments.find("dim");
  const ReduceOp reduce{kind, all ? axes_from(0, op.rank()) : op.axes(op.arguments.require("dim")),
                        op.arguments.flag("keepdim", false)};
  Shape shape;
  for (int axis = 0; axis < op.rank(); ++axis) {
    const bool reduced = std::binary_search(reduce.axes.begin(), reduce.axes.end(), axis);
    if (!reduced || reduce.keepdim) shape.push_back(reduced ? 1 : op.input[axis]);
  }
  return {reduce, shape};
}

ReadOp read_batch_norm(const OpContext& op) {
  op.require_rank(2, kMaxRank);
  NormOp norm{axes_from(2, op.rank())};
  norm.axes.insert(norm.axes.begin(), 0);
  if (!op.arguments.flag("training", false)) {
    norm.running_mean = op.add_weight("running_mean", {op.fixed_size(1)}, -0.5F, 0.5F);
    norm.running_var = op.add_weight("running_var", {op.fixed_size(1)}, 0.5F, 1.5F);
  }
  return finish_norm(op, norm, true);
}

ReadOp read_group_norm(const OpContext& op) {
  op.require_rank(2, kMaxRank);
  const Item given = op.arguments.require("num_groups");
  const int64_t groups = given.integer(1, kMaxAxis);
  const int64_t channels = op.fixed_size(1);
  if (channels % groups != 0) given.fail(str("num_groups (", groups, ") must divide the channels (", channels, ")"));
  return finish_norm(op, {axes_from(2, op.rank()), channels / groups}, true);
}

ReadOp read_instance_norm(const OpContext& op) {
  op.require_rank(3, kMaxRank);
  return finish_norm(op, {axes_from(2, op.rank())}, false);
}

ReadOp read_layer_norm(const OpContext& op) { return finish_norm(op, norm_along_dim(op), true); }

ReadOp read_rms_norm(const OpContext& op) {
  NormOp norm = norm_along_dim(op);
  norm.subtracts_mean = false;
  return finish_norm(op, norm, true);
}

}  // namespace upfuse::ir
