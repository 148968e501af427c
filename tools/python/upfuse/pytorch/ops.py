"""The spec's form of each ATen op."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.fx import Node

from upfuse.pytorch.calls import REDUCTIONS, Call, materialise
from upfuse.pytorch.graphs import Unsupported, example, fixed, same_shape
from upfuse.pytorch.values import Value
from upfuse.pytorch.writer import Weight

# A result that a spec cannot give is an Unsupported, which is raised only if the graph uses it.
Result = Value | tuple[Value | Unsupported, ...]
Handler = Callable[[Call], Result]

HANDLERS: dict[str, Handler] = {}

UNARY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("relu", "relu6", "silu", "mish", "sigmoid", "tanh", "hardswish", "hardsigmoid"), ()),
    **dict.fromkeys(("exp", "log", "sqrt", "rsqrt", "reciprocal", "abs", "neg", "sin", "cos", "erf"), ()),
    "leaky_relu": ("negative_slope",),
    "elu": ("alpha",),
    "gelu": ("approximate",),
    "softplus": ("beta", "threshold"),
    "hardtanh": ("min_val", "max_val"),
}
BINARY = {name: name for name in ("add", "sub", "mul", "div", "pow", "minimum", "maximum")} | {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
}
CLAMPS = ("clamp", "clip", "clamp_min", "clamp_max")


def ranked(*names: str) -> list[str]:
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


TRANSPOSED_CONVOLUTIONS = ranked("conv_transpose")
CONVOLUTIONS = ranked("conv")


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def require_default(call: Call, **defaults: Any) -> None:
    for key, default in defaults.items():
        if call.arguments.get(key, default) != default:
            raise Unsupported(f"a spec has no {key}={call[key]!r}")


def per_axis(call: Call, *keys: str) -> dict[str, Any]:
    """Shortens [2, 2] to 2."""
    given = call.pick(*keys).items()
    return {key: value[0] if isinstance(value, list) and len(set(value)) == 1 else value for key, value in given}


def combine(call: Call, kind: str, left: Value, right: Value | float) -> Value:
    if not isinstance(right, Value):
        return left.renamed(call.emit(kind, left.name, other=right if type(right) is int else float(right)))
    if left.axes == right.axes and same_shape(left.sizes, right.sizes):
        return left.renamed(call.emit(kind, left.name, other=right.name))
    name = call.emit(kind, materialise(call.writer, left), other=materialise(call.writer, right))
    return Value.plain(name, call.result.shape)


def operand(call: Call, argument: Any) -> Value | float:
    return call.value_of(argument) if isinstance(argument, Node) else argument


@handles(*TRANSPOSED_CONVOLUTIONS, *CONVOLUTIONS)
def convolution(call: Call) -> Result:
    weights = call.weights("weight", "bias")
    call.arguments["kernel_size"] = list(weights["weight"].shape[2:])
    geometry = per_axis(call, "kernel_size", "stride", "padding", "output_padding", "dilation", "groups")
    usual = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1}
    arguments = {key: value for key, value in geometry.items() if usual.get(key) != value}
    arguments |= {} if "bias" in weights else {"bias": False}
    channels = int(call.result.shape[1 - len(weights["weight"].shape)])
    return call.emit_plain(call.name, weights, out_channels=channels, **arguments)


@handles(*ranked("avg_pool", "max_pool", "adaptive_avg_pool"))
def pool(call: Call) -> Result:
    require_default(call, divisor_override=None)
    keys = ("output_size", "kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad")
    return call.emit_plain(call.name, **per_axis(call, *keys))


@handles(*ranked("adaptive_max_pool"))
def global_max_pool(call: Call) -> Result:
    if set(call["output_size"]) != {1}:
        raise Unsupported("only an output_size of 1 has a form in a spec")
    return reduce(call, "amax", call.input, list(range(-int(call.name[-2]), 0)), True), no_indices()


@handles(*UNARY)
def unary(call: Call) -> Result:
    require_default(call, scale=1, input_scale=1)
    return call.input.renamed(call.emit(call.name, call.input.name, **call.pick(*UNARY[call.name])))


@handles(*BINARY)
def binary(call: Call) -> Result:
    require_default(call, rounding_mode=None)
    left, right = (operand(call, argument) for argument in list(call.arguments.values())[:2])
    if not isinstance(left, Value):
        left = Value.plain(call.writer.add_param(Weight(float(left), ()), "number"), [])
    if (alpha := call.arguments.get("alpha", 1)) != 1:
        right = combine(call, "mul", right, alpha) if isinstance(right, Value) else right * alpha
    return combine(call, BINARY[call.name], left, right)


@handles("rsub")
def reversed_subtraction(call: Call) -> Result:
    return combine(call, "add", combine(call, "mul", call.input, -call["alpha"]), operand(call, call["other"]))


@handles("square")
def square(call: Call) -> Result:
    return combine(call, "pow", call.input, 2)


@handles(*CLAMPS)
def clamp(call: Call) -> Result:
    bounds, value = call.pick("min", "max"), call.input
    if any(isinstance(bound, float) and math.isnan(bound) for bound in bounds.values()):
        raise Unsupported("a bound is NaN, on which versions of PyTorch disagree")
    if not any(isinstance(bound, Node) for bound in bounds.values()):
        return value.renamed(call.emit("clamp", value.name, **bounds))
    if len(bounds) == 2 and not same_shape(example(call.source).shape, call.result.shape):
        raise Unsupported("its bounds broadcast its input")
    for key, bound in bounds.items():
        value = combine(call, "maximum" if key == "min" else "minimum", value, operand(call, bound))
    return value


@handles("prelu")
def prelu(call: Call) -> Result:
    count = math.prod(call.weight("weight").shape)
    return call.emit_plain("prelu", {"weight": Weight(call["weight"], (count,))}, num_parameters=count)


def reduce(call: Call, kind: str, value: Value, dims: list[int], keepdim: bool) -> Value:
    # Keeping the axes lets a later view put them back.
    return value.reduced(call.emit(kind, value.name, dim=value.axes_behind(dims), keepdim=True), dims, keepdim)


def no_indices() -> Unsupported:
    return Unsupported("it uses the indices of a maximum or minimum")


@handles(*REDUCTIONS)
def reduction(call: Call) -> Result:
    return reduce(call, call.name, call.input, call.dims(), call.arguments.get("keepdim", False))


@handles("max", "min")
def extreme(call: Call) -> Result:
    if "other" in call.arguments:
        return binary(replace(call, name=f"{call.name}imum"))
    values = reduce(call, f"a{call.name}", call.input, call.dims(), call.arguments.get("keepdim", False))
    return (values, no_indices()) if "dim" in call.arguments else values


@handles("var", "std")
def spread(call: Call) -> Result:
    value, dims = call.input, call.dims()
    count = fixed(math.prod(value.sizes[axis] for axis in value.axes_behind(dims)))
    correction = call.pick("correction").get("correction", call.arguments.get("unbiased", 1))
    if correction and (count is None or count <= correction):
        raise Unsupported("its correction needs a fixed count of more elements")
    centred = call.emit("sub", value.name, other=reduce(call, "mean", value, dims, True).name)
    squares = combine(call, "pow", value.renamed(centred), 2)
    result = reduce(call, "mean", squares, dims, call.arguments.get("keepdim", False))
    if correction and count:
        result = combine(call, "mul", result, count / (count - correction))
    return result if call.name == "var" else result.renamed(call.emit("sqrt", result.name))


@handles("softmax", "log_softmax")
def softmax(call: Call) -> Result:
    return call.input.renamed(call.emit(call.name, call.input.name, dim=call.input.axes_behind(call.dims())))


def channel_norm(call: Call, kind: str, statistics: dict[str, Weight], **arguments: Any) -> Value:
    affine = call.affine_weights([int(call.result.shape[1])])
    return call.emit_plain(kind, affine | statistics, eps=call["eps"], affine=bool(affine), **arguments)


@handles("batch_norm", "instance_norm")
def batch_or_instance_norm(call: Call) -> Result:
    if call.arguments.get("training"):
        return channel_norm(call, "batch_norm", {}, training=True)
    if call.arguments.get("use_input_stats"):
        return channel_norm(call, "instance_norm", {})
    return channel_norm(call, "batch_norm", call.weights("running_mean", "running_var"))


@handles("group_norm")
def group_norm(call: Call) -> Result:
    return channel_norm(call, "group_norm", {}, num_groups=call["num_groups"])


@handles("layer_norm")
def layer_norm(call: Call) -> Result:
    value = call.input
    axes = value.axes_behind(range(-len(call["normalized_shape"]), 0))
    affine = call.affine_weights([int(value.sizes[axis]) for axis in axes])
    if affine and axes != sorted(axes):
        raise Unsupported("its weights run along permuted axes")
    return value.renamed(call.emit("layer_norm", value.name, affine, dim=axes, eps=call["eps"], affine=bool(affine)))


def cut(call: Call, start: int | None, end: int | None, shape: Any) -> Value:
    bounds: dict[str, Any] = {
        key: bound for key, bound in (("start", start), ("end", end)) if bound not in (None, 2**63 - 1)
    }
    if bounds in ({}, {"start": 0}):
        return replace(call.input)
    name = call.emit("slice", materialise(call.writer, call.input), dim=call["dim"], **bounds)
    return replace(Value.plain(name, shape), memory=call.input.memory, writes_seen=call.input.writes_seen)


def end_of(start: int, length: int) -> int | None:
    """Counted from the back, the end of the axis has no number."""
    return None if start < 0 and start + length == 0 else start + length


@handles("slice")
def slice_(call: Call) -> Result:
    require_default(call, step=1)
    return cut(call, call["start"], call["end"], call.result.shape)


@handles("narrow")
def narrow(call: Call) -> Result:
    if isinstance(call["start"], Node):
        raise Unsupported("its start is a tensor")
    return cut(call, call["start"], end_of(call["start"], call["length"]), call.result.shape)


@handles("select")
def select(call: Call) -> Result:
    shape = list(example(call.source).shape)
    shape[call["dim"]] = 1
    return cut(call, call["index"], end_of(call["index"], 1), shape).reshaped(call.result.shape)


@handles("chunk", "split", "split_with_sizes")
def split(call: Call) -> Result:
    pieces, start = [], 0
    for piece in call.result:
        length = fixed(piece.shape[call["dim"]])
        if length is None:
            raise Unsupported("it cuts an axis whose size may change")
        pieces.append(cut(call, start, start + length, piece.shape))
        start += length
    return tuple(pieces)


@handles("pad")
def pad(call: Call) -> Result:
    if call["mode"] == "circular":
        raise Unsupported("a spec has no circular padding")
    if not any(call["pad"]):
        return copy(call)
    return call.emit_plain("pad", **call.pick("pad", "mode", "value"))


@handles("cat", "concat", "concatenate")
def cat(call: Call) -> Result:
    names = [materialise(call.writer, call.value_of(piece)) for piece in call["tensors"]]
    return Value.plain(call.emit("cat", names[0], inputs=names, dim=call["dim"]), call.result.shape)


@handles("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def reshape(call: Call) -> Result:
    return call.input.reshaped(call.result.shape)


@handles("permute")
def permute(call: Call) -> Result:
    return call.input.permuted(call["dims"])


@handles("transpose")
def transpose(call: Call) -> Result:
    order = list(range(len(call.input.axes)))
    if not order:
        return alias(call)
    order[call["dim0"]], order[call["dim1"]] = order[call["dim1"]], order[call["dim0"]]
    return call.input.permuted(order)


@handles("clone")
def copy(call: Call) -> Result:
    return call.input.renamed(call.input.name)


# The translator refuses any result of another dtype or device, so what is left of a conversion changes no value.
@handles("alias", "detach", "contiguous", "to", "type_as")
def alias(call: Call) -> Result:
    return replace(call.input)


@handles("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(call: Call) -> Result:
    if call["train"] and call["p"] > 0:
        raise Unsupported("it is random in training mode; call eval() on the module")
    return call.input
