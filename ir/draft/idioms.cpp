#include "ir/draft/idioms.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <array>
#include <cmath>
#include <numbers>

#include "ir/draft/views.h"
#include "ir/spec/limits.h"
#include "ir/text.h"

namespace upfuse::draft {
namespace {

/// The other operand, if `value` is `kind` of it and about `number`. A model of 16 bits has its numbers rounded.
Value beside(const Builder& builder, Value value, std::string_view kind, double number) {
  if (value == nullptr || !value->is(kind)) return nullptr;
  const bool is_round = 2 * number == std::floor(2 * number);
  const double tolerance = is_round ? 0 : builder.dtype == DType::Float32 ? 0x1p-22 : 0x1p-11;
  const Value other = value->op.operands[1];
  const bool is_near = std::abs(other->number().value_or(NAN) - number) <= tolerance * number;
  return is_near && other->rank() <= value->input()->rank() ? value->input() : nullptr;
}

Value inside(Value value, std::string_view kind) {
  return value != nullptr && value->is(kind) ? value->input() : nullptr;
}

/// The other operand, if `value` is `kind` of it and `one`.
Value partner(Value value, std::string_view kind, Value one) {
  if (value == nullptr || !value->is(kind) || !llvm::is_contained(value->op.operands, one)) return nullptr;
  return value->op.operands[value->input() == one ? 1 : 0];
}

bool is_power(const Builder& builder, Value value, Value x, int exponent) {
  if (exponent == 1 || value == nullptr) return value == x;
  return beside(builder, value, "pow", exponent) == x || is_power(builder, partner(value, "mul", x), x, exponent - 1);
}

Value put_constant_last(Builder& builder, const Op& op) {
  if (op.operands.size() != 2 || !is_pointwise(op)) return nullptr;
  const Value constant = op.operands[0], x = op.operands[1];
  if (constant->role != ValueData::Constant || x->role == ValueData::Constant) return nullptr;
  if (llvm::is_contained(std::array{"add", "mul", "minimum", "maximum", "eq", "ne"}, op.kind))
    return builder.apply(op.kind, x, constant);
  if (!constant->number() || constant->rank() > x->rank()) return nullptr;
  if (op.kind == "sub") return builder.apply("add", builder.apply("neg", x), constant);
  return op.kind == "div" && constant->number() == 1 ? builder.apply("reciprocal", x) : nullptr;
}

/// Pointwise ops broadcast by themselves.
Value postpone_expansion(Builder& builder, const Op& op) {
  if (!is_pointwise(op) || llvm::none_of(op.operands, is_expansion)) return nullptr;
  const Shape shape = builder.require_broadcast(op.operands);
  Op small = op;
  for (Value& operand : small.operands) {
    if (is_expansion(operand)) operand = operand->input();
  }
  return builder.expand(builder.emit(small), shape);
}

Value drop_neutral(Builder& builder, const Op& op) {
  const bool scales = op.kind == "mul" || op.kind == "div";
  if (!scales && op.kind != "add" && op.kind != "sub") return nullptr;
  const Value other = op.operands[1];
  return other->number() == (scales ? 1 : 0) ? builder.with_rank(op.operands[0], other->rank()) : nullptr;
}

Value drop_conversion(Builder& builder, const Op& op) {
  if (op.kind != "to") return nullptr;
  const Value x = op.operands[0];
  const std::string& dtype = op.arguments.at(0).second.text();
  if (x->storage && name_of(*x->storage) == dtype) return x;
  // A norm has statistics of float32 by itself.
  const Value narrow = inside(inside(x, "rms_norm"), "to");
  if (narrow == nullptr || x->storage != DType::Float32) return nullptr;
  Op norm = x->op;
  norm.operands = {narrow};
  return builder.apply("to", builder.emit(norm), op.arguments);
}

Value unexpanded(Value value) { return is_expansion(value) ? unexpanded(value->input()) : value; }

/// Whether `piece` is copies of the first or the last element of `body` along the axis.
bool is_edge(Builder& builder, Value piece, Value body, int axis, bool is_last) {
  const Value one = unexpanded(piece);
  if (one->shape[axis] != 1) return false;
  if (!is_last) return one == builder.slice(body, axis, 0, 1);
  return one == builder.slice(body, axis, -1, ir::kMaxAxis) ||
         (body->shape[axis].is_fixed() && one == builder.slice(body, axis, body->shape[axis] - 1, ir::kMaxAxis));
}

/// Their length along the axis, with all that the `cat` would have checked of their sizes.
Size margin_of(Builder& builder, std::span<const Value> pieces, Value body, int axis) {
  if (axis == 0) builder.sizes.is_not_negative(body->shape[0] - 1);
  Size length;
  for (const Value piece : pieces) {
    for (int i = 0; i < body->rank(); ++i) {
      if (i != axis) builder.sizes.require_equal(body->shape[i], piece->shape[i]);
    }
    builder.sizes.is_not_negative(piece->shape[axis]);
    length = length + piece->shape[axis];
  }
  return length;
}

std::optional<float> filling_of(Value piece) {
  const std::shared_ptr<const Tensor>& tensor = unexpanded(piece)->constant;
  return tensor && llvm::is_splat(tensor->values) ? std::optional(tensor->values[0]) : std::nullopt;
}

/// Pieces at the ends of a `cat` become padding if they can, since a convolution takes that in without a copy.
Value find_padding(Builder& builder, const Op& op) {
  const std::span<const Value> pieces = op.operands;
  if (op.kind != "cat" || llvm::all_of(pieces, [](Value piece) { return piece->constant != nullptr; })) return nullptr;
  const int axis = op.axes.at(0);
  const auto padded = [&](size_t first, size_t end, Value body, const std::string& mode, float value) {
    return builder.pad_axis(body, axis, margin_of(builder, pieces.first(first), body, axis),
                            margin_of(builder, pieces.subspan(end), body, axis), mode, value);
  };
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto are_edges = [&](std::span<const Value> side, bool is_last) {
      return llvm::all_of(side, [&](Value piece) { return is_edge(builder, piece, pieces[i], axis, is_last); });
    };
    if (are_edges(pieces.first(i), false) && are_edges(pieces.subspan(i + 1), true))
      return padded(i, i + 1, pieces[i], "replicate", 0);
  }
  const std::optional<float> front = filling_of(pieces.front()), value = front ? front : filling_of(pieces.back());
  if (!value) return nullptr;
  const std::span<const Value> rest = pieces.subspan(front ? 1 : 0, pieces.size() - 1);
  return padded(front ? 1 : 0, pieces.size() - (front ? 0 : 1), builder.cat({rest.begin(), rest.end()}, axis),
                "constant", *value);
}

/// Empty if it is left out.
std::string argument_of(Value value, std::string_view key) {
  const auto found = llvm::find_if(value->op.arguments, [&](const auto& argument) { return argument.first == key; });
  return found == value->op.arguments.end() ? "" : found->second.text();
}

/// The tensor that these slices make up at any size, if there is one.
Value whole_of(const std::vector<Value>& chunks, int axis) {
  int64_t start = 0;
  for (const Value& chunk : chunks) {
    if (!chunk->is("slice") || chunk->input() != chunks[0]->input() || chunk->op.axes[0] != axis ||
        !argument_of(chunk, "step").empty() || argument_of(chunk, "start") != (start == 0 ? "" : str(start)))
      return nullptr;
    const int64_t before = start;
    if (argument_of(chunk, "end").empty()) return &chunk == &chunks.back() ? chunk->input() : nullptr;
    if (!llvm::to_integer(argument_of(chunk, "end"), start) || start <= before) return nullptr;
  }
  return nullptr;
}

/// A model may normalise a few samples at a time, which spares a fused norm no memory.
Value join_chunks(Builder& builder, const Op& op) {
  if (op.kind != "cat") return nullptr;
  const int axis = op.axes.at(0);
  if (const Value whole = whole_of(op.operands, axis)) return whole;
  Op norm = op.operands[0]->op;
  if (axis != 0 || (norm.kind != "group_norm" && norm.kind != "instance_norm")) return nullptr;
  std::vector<Value> chunks;
  for (const Value piece : op.operands) {
    if (!piece->is(norm.kind)) return nullptr;
    norm.operands = {chunks.emplace_back(piece->input())};
    // Equal results are one value, so this compares the settings and the weights.
    if (builder.add(norm) != piece) return nullptr;
  }
  norm.operands = {whole_of(chunks, axis)};
  return norm.operands[0] != nullptr ? builder.emit(norm) : nullptr;
}

/// For x / 2 times `gate`.
Value gelu_of(Builder& builder, Value x, Value gate) {
  using std::numbers::pi, std::numbers::sqrt2;
  if (x == nullptr) return nullptr;
  const Value curve = beside(builder, gate, "add", 1);
  const Value scaled = inside(curve, "erf");
  if (beside(builder, scaled, "div", sqrt2) == x || beside(builder, scaled, "mul", 1 / sqrt2) == x)
    return builder.apply("gelu", x);
  const Value sum = beside(builder, inside(curve, "tanh"), "mul", std::sqrt(2 / pi));
  const Value cube = beside(builder, partner(sum, "add", x), "mul", 0.044715);
  return is_power(builder, cube, x, 3) ? builder.apply("gelu", x, {{"approximate", "tanh"}}) : nullptr;
}

/// Both orders of a product's factors.
std::array<std::pair<Value, Value>, 2> factors_of(const Op& op) {
  return {{{op.operands[0], op.operands[1]}, {op.operands[1], op.operands[0]}}};
}

Value find_activation(Builder& builder, const Op& op) {
  if (op.kind != "mul") return nullptr;
  for (const auto& [x, gate] : factors_of(op)) {
    if (inside(gate, "sigmoid") == x) return builder.apply("silu", x);
    if (inside(gate, "hardsigmoid") == x) return builder.apply("hardswish", x);
    if (inside(inside(gate, "tanh"), "softplus") == x) return builder.apply("mish", x);
    if (const Value gelu = gelu_of(builder, beside(builder, x, "mul", 0.5), gate)) return gelu;
    if (const Value gelu = gelu_of(builder, x, beside(builder, gate, "mul", 0.5))) return gelu;
    if (gate->number() != 0.5F || gate->rank() > x->rank() || !x->is("mul")) continue;
    for (const auto& [first, second] : factors_of(x->op)) {
      if (const Value gelu = gelu_of(builder, first, second)) return gelu;
    }
  }
  return nullptr;
}

/// For `x` over the root of `spread`.
Value norm_of(Builder& builder, Value x, Value spread) {
  if (spread == nullptr || !spread->is("add")) return nullptr;
  const Value mean = spread->input(), eps = spread->op.operands[1];
  const auto is_mean = [&](Value value) { return value->is("mean") && value->rank() == x->rank(); };
  if (!(eps->number().value_or(-1) >= 0) || eps->rank() > x->rank() || !is_mean(mean) ||
      !is_power(builder, mean->input(), x, 2))
    return nullptr;
  Op norm{"rms_norm", {x}, {{"eps", text_of(*eps->number())}, {"affine", false}}, mean->op.axes};
  const Value centre = x->is("sub") ? x->op.operands[1] : nullptr;
  if (centre != nullptr && is_mean(centre) && centre->input() == x->input() && centre->op.axes == norm.axes) {
    const bool is_over_space = norm.axes[0] == 2 && std::ssize(norm.axes) == x->rank() - 2;
    norm.kind = is_over_space ? "instance_norm" : "layer_norm";
    norm.operands = {x->input()};
    if (is_over_space) norm.axes.clear();
  }
  return builder.emit(norm);
}

Value find_norm(Builder& builder, const Op& op) {
  if (op.kind == "div") return norm_of(builder, op.operands[0], inside(op.operands[1], "sqrt"));
  if (op.kind != "mul") return nullptr;
  for (const auto& [x, factor] : factors_of(op)) {
    const Value spread = factor->is("rsqrt") ? factor->input() : inside(inside(factor, "reciprocal"), "sqrt");
    if (const Value norm = norm_of(builder, x, spread)) return norm;
  }
  return nullptr;
}

}  // namespace

Value rewrite(Builder& builder, const Op& op) {
  for (const auto rule : {postpone_expansion, put_constant_last, drop_neutral, drop_conversion, join_chunks,
                          find_padding, postpone_view, find_activation, find_norm}) {
    if (const Value value = rule(builder, op)) return value;
  }
  return nullptr;
}

Value as_group_norm(Builder& builder, Value x, const Shape& shape) {
  const Value source = inside(inside(x, "instance_norm"), "reshape");
  if (source == nullptr || !x->op.weights.empty() || shape.size() < 2 || shape[0] != x->shape[0]) return nullptr;
  const Size& groups = x->shape[1];
  if (!groups.is_fixed() || !shape[1].is_fixed() || !shape[1].is_multiple_of(groups.hint())) return nullptr;
  Op norm{"group_norm", {builder.reshape(source, shape)}, x->op.arguments};
  norm.arguments.emplace(norm.arguments.begin(), "num_groups", builder.text_of(groups));
  return builder.add(norm);
}

}  // namespace upfuse::draft
