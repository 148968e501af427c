"""One ATen call, with the means to write it into a spec."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch.fx import Node

from upfuse.pytorch.graphs import Graph, Unsupported, example
from upfuse.pytorch.values import Value
from upfuse.pytorch.writer import Op, Weight, Writer

REDUCTIONS = ("sum", "mean", "amax", "amin", "logsumexp")


def materialise(writer: Writer, value: Value) -> str:
    """The name of a value that has the shape of the graph's tensor."""
    surplus = value.surplus_axes()
    if not surplus:
        return value.name
    maker = writer.ops.get(value.name)
    if maker and maker.kind in REDUCTIONS and sorted(maker.arguments["dim"]) == surplus:
        return writer.add_op(replace(maker, arguments={"dim": surplus}), [maker.kind])
    return writer.add_op(Op("sum", value.name, {"dim": surplus}), ["squeeze"])


@dataclass
class Call:
    name: str
    # Tensors are still nodes here, since it depends on the op whether a constant is a weight or an operand.
    arguments: dict[str, Any]
    result: Any
    graph: Graph
    writer: Writer
    value_of: Callable[[Node], Value]
    module_path: str

    def __getitem__(self, key: str) -> Any:
        return self.arguments[key]

    def pick(self, *keys: str) -> dict[str, Any]:
        """Those of the arguments that the op has and that are given."""
        return {key: self[key] for key in keys if self.arguments.get(key) not in (None, [])}

    @property
    def source(self) -> Any:
        return next(iter(self.arguments.values()))

    @property
    def input(self) -> Value:
        return self.value_of(self.source)

    def emit(self, kind: str, source: str, weights: Mapping[str, Weight] | None = None, **arguments: Any) -> str:
        suggestions = [self.module_path] if weights and self.module_path else []
        return self.writer.add_op(Op(kind, source, arguments, dict(weights or {})), [*suggestions, kind])

    def emit_plain(self, kind: str, weights: Mapping[str, Weight] | None = None, **arguments: Any) -> Value:
        """For ops that need their input's axes as the graph has them."""
        name = self.emit(kind, materialise(self.writer, self.input), weights, **arguments)
        return Value.plain(name, self.result.shape)

    def weight(self, key: str) -> Weight:
        if not self.graph.is_constant(self[key]):
            raise Unsupported(f"its {key} does not come from the module's weights alone")
        return Weight.of(self[key])

    def weights(self, *keys: str) -> dict[str, Weight]:
        return {key: self.weight(key) for key in keys if self[key] is not None}

    def affine_weights(self, shape: Sequence[int]) -> dict[str, Weight]:
        """A norm in a spec has both weight and bias, or neither."""
        given = {key: weight._replace(shape=tuple(shape)) for key, weight in self.weights("weight", "bias").items()}
        return given and {"weight": Weight(1.0, tuple(shape)), "bias": Weight(0.0, tuple(shape))} | given

    def dims(self) -> list[int]:
        """The axes that the op works along: all of them, if it names none."""
        dim = self.arguments.get("dim")
        return [dim] if isinstance(dim, int) else list(dim or range(example(self.source).dim()))
