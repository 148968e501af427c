"""The spec's form of the ATen ops that move, resize or view a tensor."""

from dataclasses import replace
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from upfuse.pytorch.calls import Call, materialise
from upfuse.pytorch.graphs import Size, Unsupported, example, fixed, same_size
from upfuse.pytorch.handlers import Result, handles, per_axis, ranked
from upfuse.pytorch.values import Value
from upfuse.pytorch.writer import name_of

INTERPOLATIONS = {
    **dict.fromkeys(ranked("upsample_nearest"), "nearest"),
    **dict.fromkeys(ranked("_upsample_nearest_exact"), "nearest-exact"),
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic",
}
# The arguments that may follow the sizes of the inputs.
SIZE_ARGUMENTS = {
    **dict.fromkeys((*INTERPOLATIONS, "repeat_interleave"), ("output_size",)),
    "slice": ("start", "end"),
    "narrow": ("start", "length"),
    "pad": ("pad",),
}
LARGEST_INTEGER = 2**63 - 1


def cut(call: Call, start: Size | None, end: Size | None, shape: Any, step: int = 1) -> Value:
    given = (("start", start, 0), ("end", end, LARGEST_INTEGER), ("step", step, 1))
    bounds: dict[str, Any] = {key: bound for key, bound, usual in given if bound is not None and fixed(bound) != usual}
    if not bounds:
        return replace(call.input)
    # A bound in a spec keeps its sign. Asking for it makes PyTorch trace again for the other one.
    for bound in bounds.values() if call.graph.can_guard else ():
        bool(bound < 0)
    name = call.emit("slice", materialise(call.writer, call.input), dim=call["dim"], **bounds)
    return call.input.viewed_as(name, shape)


def end_of(start: Size, length: Size) -> Size | None:
    """Counted from the back, the end of the axis has no number."""
    if same_size(start + length, 0) and statically_known_true(start < 0):
        return None
    if not statically_known_true(start >= 0) and not statically_known_true(start + length < 0):
        raise Unsupported("its start may count from either end")
    return start + length


@handles("slice")
def slice_(call: Call) -> Result:
    return cut(call, call["start"], call["end"], call.result.shape, call["step"])


@handles("narrow")
def narrow(call: Call) -> Result:
    if isinstance(call["start"], Node):
        raise Unsupported("its start is a tensor")
    return cut(call, call["start"], end_of(call["start"], call["length"]), call.result.shape)


@handles("select")
def select(call: Call) -> Result:
    shape = list(example(call.source).shape)
    shape[call["dim"]] = 1
    return call.reshaped(cut(call, call["index"], end_of(call["index"], 1), shape), call.result.shape)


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
    if call["mode"] == "circular" and any(bool(amount < 0) for amount in call["pad"] if call.graph.can_guard):
        raise Unsupported("circular padding must not be negative")
    if all(fixed(amount) == 0 for amount in call["pad"]):
        return copy(call)
    return call.emit_plain("pad", **call.pick("pad", "mode", "value"))


@handles("cat", "concat", "concatenate")
def cat(call: Call) -> Result:
    names = [materialise(call.writer, call.value_of(piece)) for piece in call["tensors"]]
    return Value.plain(call.emit("cat", names[0], inputs=names, dim=call["dim"]), call.result.shape)


@handles("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def reshape(call: Call) -> Result:
    return call.reshaped(call.input, call.result.shape)


@handles("expand", "expand_as")
def expand(call: Call) -> Result:
    shape = call.result.shape
    value = call.reshaped(call.input, [1] * (len(shape) - len(call.input.axes)) + call.input.shape)
    name = materialise(call.writer, value)
    for dim, (size, wanted) in enumerate(zip(value.shape, shape, strict=True)):
        if same_size(size, wanted):
            continue
        if fixed(size) != 1 or fixed(wanted) is None:
            raise Unsupported("it expands to a size that may change")
        name = call.emit("repeat_interleave", name, repeats=fixed(wanted), dim=dim)
    return value.viewed_as(name, shape)


@handles("permute")
def permute(call: Call) -> Result:
    return call.input.permuted(call["dims"])


@handles("movedim", "moveaxis")
def movedim(call: Call) -> Result:
    rank = len(call.input.axes)
    if rank == 0:
        return alias(call)
    sources, targets = ([dims] if isinstance(dims, int) else dims for dims in (call["source"], call["destination"]))
    moved = {target % rank: source % rank for source, target in zip(sources, targets, strict=True)}
    others = (dim for dim in range(rank) if dim not in moved.values())
    return call.input.permuted([moved[dim] if dim in moved else next(others) for dim in range(rank)])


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


@handles("alias", "detach", "contiguous")
def alias(call: Call) -> Result:
    return replace(call.input)


@handles("to", "type_as")
def convert(call: Call) -> Result:
    if call.writer.mixes_dtypes and example(call.source).dtype != call.result.dtype:
        return call.input.renamed(call.emit("to", call.input.name, dtype=name_of(call.result.dtype)))
    # The translator refuses any result of another dtype or device than the spec's.
    return alias(call)


@handles("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(call: Call) -> Result:
    if call["train"] and call["p"] > 0:
        raise Unsupported("it is random in training mode; call eval() on the module")
    return call.input


@handles("flip")
def flip(call: Call) -> Result:
    if not call["dims"] or not call.input.axes:
        return copy(call)
    return call.emit_plain("flip", dims=call["dims"])


@handles("pixel_shuffle", "pixel_unshuffle")
def pixel_shuffle(call: Call) -> Result:
    return call.emit_plain(call.name, **call.pick("upscale_factor", "downscale_factor"))


@handles("repeat_interleave")
def repeat_interleave(call: Call) -> Result:
    if isinstance(call["repeats"], Node):
        raise Unsupported("its repeats are a tensor")
    if call["dim"] is not None:
        return call.emit_plain("repeat_interleave", repeats=call["repeats"], dim=call["dim"])
    flat = materialise(call.writer, call.reshaped(call.input, [example(call.source).numel()]))
    return Value.plain(call.emit("repeat_interleave", flat, repeats=call["repeats"], dim=0), call.result.shape)


@handles(*INTERPOLATIONS)
def interpolate(call: Call) -> Result:
    # Another overload takes a size and factors, and then uses both.
    if any(key.startswith("scales") and factor is not None for key, factor in call.arguments.items()):
        raise Unsupported("it has both a size and scale factors")
    factors = per_axis(call, "scale_factors").get("scale_factors")
    arguments = {"size": call["output_size"]} if factors is None else {"scale_factor": factors}
    arguments |= {"align_corners": True} if call.arguments.get("align_corners") else {}
    return call.emit_plain("interpolate", **arguments, mode=INTERPOLATIONS[call.name])
