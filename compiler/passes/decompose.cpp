#include <algorithm>
#include <numeric>

#include "compiler/passes/origins.h"
#include "compiler/passes/passes.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

class Decomposer {
 public:
  explicit Decomposer(const Spec& spec) : spec_(spec), nodes_(spec.values.size()) {}

  Graph run() {
    for (ValueId id = 0; id < std::ssize(nodes_); ++id) {
      const Value& value = spec_.values[id];
      if (value.role != Value::Result)
        nodes_[id] = g_.add({Argument{id, value.role == Value::Weight},
                             {},
                             value.shape,
                             value.role == Value::Weight ? DType::Float32 : spec_.dtype});
    }
    for (const Op& op : spec_.ops) {
      const Shape& shape = spec_.values[op.result].shape;
      g_.origin = std::make_shared<const Origin>(origin_of(spec_, op));
      nodes_[op.result] =
          std::visit([&](const auto& detail) { return lower(detail, nodes_[op.input], shape); }, op.detail);
    }
    g_.origin = nullptr;
    for (const Output& output : spec_.outputs) g_.outputs.push_back(nodes_[output.value]);
    return std::move(g_);
  }

 private:
  /// A weight shaped to broadcast along `axes` of a value of `rank` axes.
  NodeId along(ValueId weight, const std::vector<int>& axes, size_t rank) {
    const Shape& own = spec_.values[weight].shape;
    Shape shape(rank, 1);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (own[i] != 1) shape[axes[i]] = own[i];
    }
    return g_.reshape(nodes_[weight], shape);
  }

  [[nodiscard]] Size row_length(NodeId x, const std::vector<int>& axes) const {
    Size length = 1;
    for (const int axis : axes) length = length * g_[x].shape[axis];
    return length;
  }

  NodeId mean(NodeId x, const std::vector<int>& axes) {
    const NodeId sum = g_.reduce(x, {Reducer::Sum, axes});
    return g_.apply("div", {sum, g_.extent(row_length(x, axes))});
  }

  NodeId lower(const ConvOp& op, NodeId x, const Shape& shape) {
    Convolution conv{{}, op.groups, op.transposed, spec_.dtype != DType::Float32 || spec_.math == Math::Tf32};
    for (size_t i = 0; i < op.kernel.size(); ++i) {
      conv.axes.push_back(op.transposed ? ConvAxis{op.kernel[i], op.stride[i], 1, op.dilation[i], op.padding[i]}
                                        : ConvAxis{op.kernel[i], 1, op.stride[i], -op.dilation[i], -op.padding[i]});
    }
    const NodeId scale = g_.constant(1);
    const NodeId bias = op.bias ? along(*op.bias, {1}, shape.size()) : g_.constant(0);
    return g_.add({conv, {x, nodes_[op.weight], scale, bias}, shape, spec_.dtype});
  }

  NodeId lower(const PointwiseOp& op, NodeId x, const Shape& shape) {
    std::vector<NodeId> operands{x};
    for (const auto& other : op.others) {
      const float* number = std::get_if<float>(&other);
      operands.push_back(number != nullptr ? g_.constant(*number) : nodes_[std::get<ValueId>(other)]);
    }
    return g_.add({Pointwise{op.function}, operands, shape});
  }

  NodeId lower(const PreluOp& op, NodeId x, const Shape& shape) {
    return g_.apply("leaky_relu", {x, along(op.weight, {1}, shape.size())});
  }

  NodeId lower(const PoolOp& op, NodeId x, const Shape& shape) {
    if (op.kind != PoolOp::AdaptiveAverage) return g_.add({Window{op}, {x}, shape});
    const Shape input = g_[x].shape;
    std::vector<int> collapsed;
    Ints kernel;
    bool others_stay = true;
    for (int axis = 2; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 1) collapsed.push_back(axis);
      others_stay &= shape[axis] == 1 || shape[axis] == input[axis];
      const bool divides = input[axis].is_fixed() && input[axis].is_multiple_of(shape[axis].hint());
      if (divides) kernel.push_back(input[axis].hint() / shape[axis].hint());
    }
    if (others_stay) return mean(x, collapsed);
    if (kernel.size() + 2 != shape.size()) return g_.add({Window{op}, {x}, shape});
    const PoolOp even{PoolOp::Average, kernel, kernel, Ints(kernel.size(), 0), Ints(kernel.size(), 1)};
    return g_.add({Window{even}, {x}, shape});
  }

  NodeId lower(const SoftmaxOp& op, NodeId x, const Shape& /*shape*/) {
    const bool one_pass = row_length(x, op.axes).hint() > kLongRow;
    const NodeId peak = g_.reduce(x, {one_pass ? Reducer::ExpSum : Reducer::Max, op.axes});
    const NodeId shifted = g_.apply("sub", {x, peak});
    const NodeId terms = g_.apply("exp_term", {shifted});
    const NodeId sum =
        one_pass ? g_.reduce(x, {Reducer::ExpSum, op.axes, 1, 1}) : g_.reduce(terms, {Reducer::Sum, op.axes});
    return op.log ? g_.apply("sub", {shifted, g_.apply("log", {sum})})
                  : g_.apply("mul", {terms, g_.apply("reciprocal", {sum})});
  }

  NodeId log_sum_exp(NodeId x, const std::vector<int>& axes) {
    const NodeId peak = g_.apply("zero_if_infinite", {g_.reduce(x, {Reducer::Max, axes})});
    const NodeId sum = g_.reduce(g_.apply("exp_term", {g_.apply("sub", {x, peak})}), {Reducer::Sum, axes});
    return g_.apply("add", {g_.apply("log", {sum}), peak});
  }

  NodeId lower(const ReduceOp& op, NodeId x, const Shape& shape) {
    const Reducer reducer = op.kind == ReduceOp::Max   ? Reducer::Max
                            : op.kind == ReduceOp::Min ? Reducer::Min
                                                       : Reducer::Sum;
    const NodeId kept = op.kind == ReduceOp::Mean        ? mean(x, op.axes)
                        : op.kind == ReduceOp::LogSumExp ? log_sum_exp(x, op.axes)
                                                         : g_.reduce(x, {reducer, op.axes});
    return g_.reshape(kept, shape);
  }

  /// From one value for each block of channels to one for each channel.
  NodeId repeat_channels(NodeId x, int64_t times) {
    if (times == 1) return x;
    Shape shape = g_[x].shape;
    shape[1] = shape[1] * times;
    IndexMap map = IndexMap::identity(shape);
    map.coordinates[1] = floor_div(map.coordinates[1], times);
    return g_.add({Reindex{map}, {x}, shape});
  }

  NodeId lower(const NormOp& op, NodeId x, const Shape& shape) {
    NodeId centred = 0;
    NodeId variance = 0;
    if (op.running_mean && op.running_var) {
      centred = g_.apply("sub", {x, along(*op.running_mean, {1}, shape.size())});
      variance = along(*op.running_var, {1}, shape.size());
    } else if (op.channel_block > 1 || row_length(x, op.axes).hint() > kLongRow) {
      const NodeId average = g_.reduce(x, {Reducer::Moments, op.axes, op.channel_block, 0});
      variance = g_.reduce(x, {Reducer::Moments, op.axes, op.channel_block, 1});
      centred = g_.apply("sub", {x, repeat_channels(average, op.channel_block)});
    } else {
      centred = g_.apply("sub", {x, mean(x, op.axes)});
      variance = mean(g_.apply("mul", {centred, centred}), op.axes);
    }
    const NodeId scale = g_.apply("rsqrt", {g_.apply("add", {variance, g_.constant(op.eps)})});
    NodeId y = g_.apply("mul", {centred, repeat_channels(scale, op.channel_block)});
    if (op.weight) y = g_.apply("mul", {y, along(*op.weight, op.weight_axes, shape.size())});
    if (op.bias) y = g_.apply("add", {y, along(*op.bias, op.weight_axes, shape.size())});
    return y;
  }

  NodeId lower(const ShiftOp& op, NodeId x, const Shape& shape) {
    IndexMap map = IndexMap::identity(shape);
    map.fill = op.fill;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const Size& length = g_[x].shape[axis];
      map.coordinates[axis] = map.coordinates[axis] + op.offsets[axis];
      if (!op.only_crops && (op.offsets[axis] != 0 || shape[axis] != length)) map.extend(axis, length, op.boundary);
    }
    return g_.add({Reindex{map}, {x}, shape});
  }

  NodeId lower(const CatOp& op, NodeId /*x*/, const Shape& shape) {
    std::vector<NodeId> pieces;
    for (const ValueId id : op.inputs) pieces.push_back(nodes_[id]);
    return g_.add({Concat{op.axis}, pieces, shape});
  }

  const Spec& spec_;
  Graph g_;
  std::vector<NodeId> nodes_;
};

}  // namespace

Graph decompose(const Spec& spec) { return Decomposer(spec).run(); }

}  // namespace upfuse::compiler
