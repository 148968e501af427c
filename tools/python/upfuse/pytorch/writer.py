"""Collects the ops and weights of a spec, and prints it."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import yaml
from torch.fx import Node

from upfuse.pytorch.conditions import Formula, write_conditions, write_size
from upfuse.pytorch.graphs import Size, Unsupported, example, fixed
from upfuse.pytorch.operands import converts_safely

# The arguments of an op that hold a number or the name of a value.
OPERAND_KEYS = ("condition", "other")


class Weight(NamedTuple):
    """A constant node of the graph in another shape, or else a number to fill that shape with."""

    source: Node | float
    shape: tuple[int, ...]

    @staticmethod
    def of(node: Node) -> "Weight":
        return Weight(node, tuple(map(int, example(node).shape)))


@dataclass
class Op:
    kind: str
    source: str
    arguments: dict[str, Any]
    weights: dict[str, Weight] = field(default_factory=dict)

    def operands(self) -> list[str]:
        others = [other for other in map(self.arguments.get, OPERAND_KEYS) if isinstance(other, str)]
        return [self.source, *self.arguments.get("inputs", ()), *others]


class Written(NamedTuple):
    yaml: str
    inputs: list[Node]
    weights: dict[str, Weight]


def flow(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=math.inf).strip()[1:-1]


def convolution_math() -> str:
    return "tf32" if torch.backends.cudnn.conv.fp32_precision == "tf32" else "ieee"


def matmul_math() -> str:
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def with_formulas(argument: Any, dims: Mapping[Formula, str]) -> Any:
    if isinstance(argument, list):
        return [with_formulas(entry, dims) for entry in argument]
    if not isinstance(argument, torch.SymInt):
        return argument
    return write_size(argument.node.expr, dims) if fixed(argument) is None else fixed(argument)


class Writer:
    """With `mixes_dtypes`, float32 tensors stay so in a spec of 16 bits."""

    def __init__(self, checkpoint_names: Mapping[Node, str], mixes_dtypes: bool) -> None:
        self.mixes_dtypes = mixes_dtypes
        self.inputs: dict[str, Node] = {}
        self.params: dict[str, Weight] = {}
        self.ops: dict[str, Op] = {}
        self._checkpoint_names = checkpoint_names
        self._in_checkpoint = set(checkpoint_names.values())
        self._taken: set[str] = set()

    def add_input(self, node: Node) -> str:
        name = self._claim([node.name])
        self.inputs[name] = node
        return name

    def add_param(self, weight: Weight, fallback: str) -> str:
        own = self._checkpoint_names.get(weight.source)
        name = own if own and own not in self._taken else self._claim([fallback])
        self._taken.add(name)
        self.params[name] = weight
        return name

    def add_op(self, op: Op, suggestions: Sequence[str]) -> str:
        """Names the op so that its weights have their names in the checkpoint, where that is possible."""
        for key in OPERAND_KEYS:
            other = op.arguments.get(key)
            if isinstance(other, str) and re.fullmatch(r"[\d.]+", other):
                # The spec would read this name, a layer's place in a Sequential, as a number.
                op.arguments[key] = self.add_copy(other)
        known = [self._checkpoint_names.get(weight.source, "") for weight in op.weights.values()]
        prefixes = [name.rpartition(".")[0] for name in known if "." in name]
        name = self._claim([*prefixes, *suggestions], op.weights)
        self.ops[name] = op
        return name

    def add_copy(self, name: str) -> str:
        """Another name for a value. The compiler drops the multiplication."""
        return self.add_op(Op("mul", name, {"other": 1}), ["copy"])

    def finish(
        self,
        name: str,
        outputs: Mapping[str, torch.dtype],
        dtype: torch.dtype,
        layout: str,
        assumptions: Sequence[Formula] | None,
    ) -> Written:
        """The spec of all that the outputs need. `assumptions` is None where PyTorch checks them itself."""
        needed = set(outputs)
        for result, op in reversed(self.ops.items()):
            needed.update(op.operands() if result in needed else ())
        ops = {result: op for result, op in self.ops.items() if result in needed}
        params = {key: weight for key, weight in self.params.items() if key in needed}
        if not ops:
            raise Unsupported("its results are not computed from its inputs by any op")

        lines = [f"name: {flow(name)}", f"dtype: {name_of(dtype)}"]
        lines += [f"math: {convolution_math()}"] if dtype == torch.float32 else []
        input_lines, dims = self._input_lines(assumptions)
        lines += [f"layout: {layout}", *input_lines]
        lines += ["params:"] if params else []
        lines += [f"  {flow(key)}: {flow(list(weight.shape))}" for key, weight in params.items()]
        lines.append("ops:")
        previous = next(iter(self.inputs))
        referred = {*outputs, *(operand for op in ops.values() for operand in op.operands()[1:])}
        sources = zip(ops.values(), [previous, *ops], strict=False)
        referred.update(op.source for op, before in sources if op.source != before)
        for index, (result, op) in enumerate(ops.items()):
            # An op without a name is called by its index, which a layer of a Sequential may have taken.
            arguments = {"name": result} if op.weights or result in referred or str(index) in self._taken else {}
            arguments |= {"input": op.source} if op.source != previous else {}
            arguments |= {key: with_formulas(argument, dims) for key, argument in op.arguments.items()}
            lines.append(f"  - {op.kind}: {flow(arguments)}" if arguments else f"  - {op.kind}")
            previous = result
        lines.append(f"outputs: {flow(list(outputs))}")
        given = {key: example(node).dtype for key, node in self.inputs.items()}
        dtypes = {key: torch.float32 for key, own in given.items() if not converts_safely(own, dtype)} | dict(outputs)
        if self.mixes_dtypes and (others := {key: name_of(own) for key, own in dtypes.items() if own != dtype}):
            lines.append(f"dtypes: {flow(others)}")
        weights = {f"{result}.{part}": weight for result, op in ops.items() for part, weight in op.weights.items()}
        return Written("\n".join(lines) + "\n", list(self.inputs.values()), params | weights)

    def _input_lines(self, assumptions: Sequence[Formula] | None) -> tuple[list[str], dict[Formula, str]]:
        """The lines, and the names that they give to sizes."""
        dims: dict[Formula, tuple[str, int]] = {}

        def entry(size: Size, name: str) -> int | str:
            if (number := fixed(size)) is not None:
                return number
            if size.node.hint is None:
                raise Unsupported("a size of its input depends on data")
            return dims.setdefault(size.node.expr, (name, size.node.hint))[0]

        shapes = [
            f"  {flow(key)}: {flow([entry(size, f'{key}_{axis}') for axis, size in enumerate(example(node).shape)])}"
            for key, node in self.inputs.items()
        ]
        lines = [*([f"dims: {flow(dict(dims.values()))}"] if dims else []), "inputs:", *shapes]
        names = {size: name for size, (name, _) in dims.items()}
        if assumptions is not None and (conditions := write_conditions(assumptions, names)):
            lines += ["conditions:", *(f"  - {flow(condition)}" for condition in conditions)]
        return lines, names

    def _claim(self, suggestions: Sequence[str], weights: Mapping[str, Weight] | None = None) -> str:
        def names(name: str) -> dict[str, Node | float | None]:
            return {name: None} | {f"{name}.{part}": weight.source for part, weight in (weights or {}).items()}

        def is_free(name: str) -> bool:
            # A name from the checkpoint must mean the same tensor.
            return not any(
                key in self._taken or (key in self._in_checkpoint and self._checkpoint_names.get(source) != key)
                for key, source in names(name).items()
            )

        numbered = (f"{suggestions[-1]}_{count}" for count in itertools.count(1))
        name = next(filter(is_free, itertools.chain(suggestions, numbered)))
        self._taken.update(names(name))
        return name
