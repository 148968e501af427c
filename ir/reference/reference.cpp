#include "ir/reference/reference.h"

#include <algorithm>
#include <cmath>

#include "ir/reference/operations.h"
#include "ir/reference/walk.h"

namespace upfuse::ir {
namespace {

class Interpreter {
 public:
  /// With `samples`, every value but the weights holds just those of the batch.
  Interpreter(const Spec& spec, const Tensors& tensors, Ints dims, const Ints* samples)
      : spec_(spec), dims_(std::move(dims)), samples_(samples), values_(spec.values.size()) {
    for (ValueId id = 0; id < std::ssize(values_); ++id) {
      const Value::Role role = spec.values[id].role;
      if (role == Value::Result) continue;
      const Tensor& given = require_tensor(tensors, spec.info(id, dims_));
      values_[id] = samples != nullptr && role == Value::Input ? take_samples(given, *samples) : given;
      if (role == Value::Input) convert(values_[id], spec.values[id].dtype.value_or(spec.dtype));
    }
    // Only what goes into the multiplies is rounded.
    const auto round = [&](ValueId weight) {
      for (float& value : values_[weight].values) value = round_weight(spec.values[weight].name, spec.dtype, value);
    };
    for (const Op& op : spec.ops) {
      if (const auto* conv = std::get_if<ConvOp>(&op.detail)) round(conv->weight);
      if (const auto* linear = std::get_if<LinearOp>(&op.detail)) round(linear->weight);
    }
  }

  Tensors run() {
    std::vector<int> uses(values_.size());
    for (const Output& output : spec_.outputs) ++uses[output.value];
    for (const Op& op : spec_.ops) {
      for (const ValueId id : op.operands()) ++uses[id];
    }
    for (const Op& op : spec_.ops) {
      Ints shape = evaluate(spec_.values[op.result].shape, dims_);
      if (samples_ != nullptr) shape[0] = std::ssize(*samples_);
      values_[op.result] =
          std::visit([&](const auto& detail) { return compute(detail, values_[op.input], shape); }, op.detail);
      for (const ValueId id : op.operands()) {
        if (--uses[id] == 0) values_[id] = {};
      }
    }
    Tensors outputs;
    for (const Output& output : spec_.outputs) {
      Tensor& value = values_[output.value];
      convert(outputs[output.name] = --uses[output.value] == 0 ? std::move(value) : value,
              output.dtype.value_or(spec_.dtype));
    }
    return outputs;
  }

 private:
  /// A weight shaped to broadcast along `axes` of `x`.
  [[nodiscard]] Tensor along(ValueId weight, const std::vector<int>& axes, const Tensor& x) const {
    Tensor view{Ints(x.shape.size(), 1), values_[weight].values};
    for (size_t i = 0; view.values.size() > 1 && i < axes.size(); ++i) view.shape[axes[i]] = x.shape[axes[i]];
    return view;
  }

  static Tensor binary(std::string_view function, const Tensor& x, const Tensor& other) {
    return reference::apply(function_named(function), {&x, &other}, x.shape);
  }

  [[nodiscard]] Tensor compute(const ConvOp& op, const Tensor& x, const Ints& shape) const {
    return reference::convolve(op, x, values_[op.weight], op.bias ? &values_[*op.bias] : nullptr, shape);
  }

  [[nodiscard]] Tensor compute(const LinearOp& op, const Tensor& x, const Ints& shape) const {
    return reference::linear(op.axis, x, values_[op.weight], op.bias ? &values_[*op.bias] : nullptr, shape);
  }

  [[nodiscard]] Tensor compute(const MatMulOp& op, const Tensor& x, const Ints& shape) const {
    return reference::matmul(op, x, values_[op.other], op.addend ? &values_[*op.addend] : nullptr,
                             op.value ? &values_[*op.value] : nullptr, shape);
  }

  [[nodiscard]] Tensor compute(const PointwiseOp& op, const Tensor& x, const Ints& shape) const {
    std::array<Tensor, 2> numbers;
    std::vector<const Tensor*> operands{&x};
    for (size_t i = 0; i < op.others.size(); ++i) {
      const float* number = std::get_if<float>(&op.others[i]);
      if (number != nullptr) numbers[i].values = {*number};
      operands.push_back(number != nullptr ? &numbers[i] : &values_[std::get<ValueId>(op.others[i])]);
    }
    return reference::apply(*op.function, operands, shape);
  }

  [[nodiscard]] Tensor compute(const PreluOp& op, const Tensor& x, const Ints& /*shape*/) const {
    return binary("leaky_relu", x, along(op.weight, {1}, x));
  }

  static Tensor compute(const GluOp& op, const Tensor& x, const Ints& shape) {
    return reference::glu(op.axis, x, shape);
  }

  static Tensor compute(const PoolOp& op, const Tensor& x, const Ints& shape) { return reference::pool(op, x, shape); }

  static Tensor compute(const SoftmaxOp& op, const Tensor& x, const Ints& /*shape*/) {
    return reference::softmax(op, x);
  }

  static Tensor compute(const ReduceOp& op, const Tensor& x, const Ints& shape) {
    return reference::reduce(op, x, shape);
  }

  [[nodiscard]] Tensor compute(const NormOp& op, const Tensor& x, const Ints& /*shape*/) const {
    Tensor y;
    if (op.running_mean && op.running_var) {
      Tensor deviation = along(*op.running_var, {1}, x);
      for (float& value : deviation.values) value = static_cast<float>(std::sqrt(double{value} + op.eps));
      y = binary("div", binary("sub", x, along(*op.running_mean, {1}, x)), deviation);
    } else {
      y = reference::standardise(op, x);
    }
    if (op.weight) y = binary("mul", y, along(*op.weight, op.weight_axes, x));
    if (op.bias) y = binary("add", y, along(*op.bias, op.weight_axes, x));
    return y;
  }

  [[nodiscard]] Tensor compute(const ShiftOp& op, const Tensor& x, const Ints& shape) const {
    return reference::shift(op, evaluate(op.offsets, dims_), x, shape);
  }

  static Tensor compute(const RepeatOp& op, const Tensor& x, const Ints& shape) {
    return reference::repeat(op, x, shape);
  }

  static Tensor compute(const ResizeOp& op, const Tensor& x, const Ints& shape) {
    return reference::resize(op, x, shape);
  }

  static Tensor compute(const ShuffleOp& op, const Tensor& x, const Ints& shape) {
    return reference::shuffle(op, x, shape);
  }

  static Tensor compute(const ReshapeOp& /*op*/, const Tensor& x, const Ints& shape) { return {shape, x.values}; }

  static Tensor compute(const PermuteOp& op, const Tensor& x, const Ints& /*shape*/) {
    return reference::permute(op.order, x);
  }

  [[nodiscard]] Tensor compute(const CatOp& op, const Tensor& /*x*/, const Ints& shape) const {
    std::vector<const Tensor*> pieces;
    for (const ValueId id : op.inputs) pieces.push_back(&values_[id]);
    return reference::concatenate(pieces, op.axis, shape);
  }

  const Spec& spec_;
  Ints dims_;
  const Ints* samples_;
  std::vector<Tensor> values_;
};

bool crosses_samples(const Op& op) {
  const auto has_batch = [](const std::vector<int>& axes) { return !axes.empty() && axes[0] == 0; };
  if (const auto* softmax = std::get_if<SoftmaxOp>(&op.detail)) return has_batch(softmax->axes);
  if (const auto* reduce = std::get_if<ReduceOp>(&op.detail)) return has_batch(reduce->axes);
  if (const auto* norm = std::get_if<NormOp>(&op.detail)) return !norm->running_mean && has_batch(norm->axes);
  if (const auto* shift = std::get_if<ShiftOp>(&op.detail)) return shift->offsets.empty() || shift->offsets[0] != 0;
  if (const auto* cat = std::get_if<CatOp>(&op.detail)) return cat->axis == 0;
  if (const auto* linear = std::get_if<LinearOp>(&op.detail)) return linear->axis == 0;
  if (const auto* permute = std::get_if<PermuteOp>(&op.detail)) return permute->order.empty() || permute->order[0] != 0;
  return false;
}

/// SplitMix64's finaliser: any element can be drawn without those before it.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace

Tensors run_reference(const Spec& spec, const Tensors& tensors) {
  return run_reference_at(spec, tensors, spec.dims_of(tensors));
}

Tensors run_reference_at(const Spec& spec, const Tensors& tensors, Ints dims) {
  return Interpreter(spec, tensors, std::move(dims), nullptr).run();
}

Tensors run_reference_on_samples(const Spec& spec, const Tensors& tensors, const Ints& samples) {
  return Interpreter(spec, tensors, spec.dims_of(tensors), &samples).run();
}

bool samples_are_independent(const Spec& spec) {
  const auto batched = [&](const Value& value) {
    return value.role == Value::Weight || (!value.shape.empty() && value.shape[0] == spec.values[0].shape[0]);
  };
  if (!std::all_of(spec.values.begin(), spec.values.end(), batched)) return false;
  for (const Op& op : spec.ops) {
    if (crosses_samples(op)) return false;
    const size_t rank = spec.values[op.result].shape.size();
    if (std::holds_alternative<MatMulOp>(op.detail) && rank < 3) return false;
    for (const ValueId id : op.operands()) {
      const Value& operand = spec.values[id];
      const bool shared = operand.shape.size() < rank || operand.shape[0] == 1;
      const bool broadcasts = std::holds_alternative<PointwiseOp>(op.detail) && id != op.input;
      if (operand.role == Value::Weight ? !(broadcasts && shared) : operand.shape.size() < rank) return false;
    }
  }
  return std::none_of(spec.outputs.begin(), spec.outputs.end(),
                      [&](const Output& output) { return spec.values[output.value].role == Value::Weight; });
}

Tensor take_samples(const Tensor& tensor, const Ints& samples) {
  Tensor taken{tensor.shape, {}, tensor.dtype};
  taken.shape[0] = std::ssize(samples);
  const int64_t length = product(std::span(tensor.shape).subspan(1));
  for (const int64_t sample : samples) {
    const auto first = tensor.values.begin() + sample * length;
    taken.values.insert(taken.values.end(), first, first + length);
  }
  return taken;
}

Tensors random_tensors(const Spec& spec, Value::Role role, std::span<const int64_t> dims, uint64_t seed) {
  Tensors tensors;
  for (const ValueId id : spec.with_role(role)) {
    const Value& value = spec.values[id];
    Tensor& tensor = tensors[value.name] = zeros(evaluate(value.shape, dims));
    const uint64_t stream = scramble(scramble(seed) + id + 1);
    // Closed state stays zeros, since random values could exceed its bound.
    const bool is_closed = spec.has_closed_state && std::ranges::count(spec.states, id, &State::input) > 0;
    parallel_for(is_closed ? 0 : std::ssize(tensor.values), kElementGrain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float unit = static_cast<float>(scramble(stream + i * 0x9e3779b97f4a7c15) >> 40) * 0x1p-24F;
        tensor.values[i] = value.low + (value.high - value.low) * unit;
      }
    });
    convert(tensor, value.dtype.value_or(spec.dtype));
  }
  return tensors;
}

}  // namespace upfuse::ir
