"""Collects the ops and weights of a spec, and hands them to the draft that tidies, names and prints them."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from upfuse._core import Error, SpecBuilder, Transcript
from upfuse.pytorch.conditions import Formula, write_conditions
from upfuse.pytorch.graphs import Size, Unsupported, example
from upfuse.pytorch.operands import converts_safely
from upfuse.pytorch.sizes import SizeWriter

# The arguments of an op that hold a number or the key of a value.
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
    # The name that it would like.
    layer: str = ""

    def operands(self) -> list[str]:
        return [operand for operand in self.operands_and_numbers() if isinstance(operand, str)]

    def operands_and_numbers(self) -> list[str | float]:
        others = [self.arguments[key] for key in OPERAND_KEYS if key in self.arguments]
        return [*self.arguments.get("inputs", [self.source]), *others]

    def settings(self) -> dict[str, Any]:
        operands = ("inputs", *OPERAND_KEYS)
        return {key: value for key, value in self.arguments.items() if key not in operands and value is not None}


class Written(NamedTuple):
    yaml: str
    inputs: list[Node]
    weights: dict[str, Weight]


def convolution_math() -> str:
    return "tf32" if torch.backends.cudnn.conv.fp32_precision == "tf32" else "ieee"


def matmul_math() -> str:
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Writer:
    """With `mixes_dtypes`, float32 tensors stay so in a spec of 16 bits.

    A value is known by a key. Ops are written as they come, since the draft cancels views and finds idioms.
    """

    def __init__(self, checkpoint_names: Mapping[Node, str], mixes_dtypes: bool) -> None:
        self.mixes_dtypes = mixes_dtypes
        self.inputs: dict[str, Node] = {}
        self.params: dict[str, tuple[Weight, str]] = {}
        self.numbers: dict[str, float] = {}
        self.ops: dict[str, Op] = {}
        # Those that the graph gives some of the values.
        self.shapes: dict[str, Sequence[Size]] = {}
        self._checkpoint_names = checkpoint_names
        self._known: dict[str, str] = {}
        self._keys = (f"%{number}" for number in itertools.count())

    def add_input(self, node: Node) -> str:
        return self._add(self.inputs, node)

    def add_param(self, weight: Weight, fallback: str) -> str:
        return self._add(self.params, (weight, fallback))

    def add_number(self, number: float) -> str:
        return self._add(self.numbers, float(number))

    def add_op(self, op: Op) -> str:
        """An op that is done twice has one key."""
        if op.weights:
            return self._add(self.ops, op)
        # A size cannot be hashed, and a repr tells 0.0 from -0.0.
        text = repr((op.kind, op.source, op.arguments))
        if text not in self._known:
            self._known[text] = self._add(self.ops, op)
        return self._known[text]

    def finish(
        self,
        name: str,
        outputs: Sequence[tuple[str, torch.dtype]],
        dtype: torch.dtype,
        layout: str,
        assumptions: Sequence[Formula] | None,
        closed_state: Mapping[Node, int],
    ) -> Written:
        """The spec of all that the outputs need. `assumptions` is None where PyTorch checks them itself.

        `closed_state` has the index of the output that replaces each such input.
        """
        if not outputs:
            raise Unsupported("its results are not computed from its inputs by any op")
        spec = SpecBuilder()
        spec.set("name", name)
        spec.set("dtype", name_of(dtype))
        if dtype == torch.float32:
            spec.set("math", convolution_math())
        spec.set("layout", layout)
        sizes = SizeWriter(self.inputs.values())
        conditions = [] if assumptions is None else write_conditions(assumptions, sizes.dims)
        draft = Transcript(name_of(dtype), sizes.hints, conditions)
        places, weights = self._transcribe(draft, sizes, self._needed_for({key for key, _ in outputs}))
        names = draft.print([places[key] for key, _ in outputs], set(self._checkpoint_names.values()), spec)

        given = zip(names.inputs, (example(node).dtype for node in self.inputs.values()), strict=True)
        dtypes = {tensor: torch.float32 for tensor, own in given if not converts_safely(own, dtype)}
        for tensor, own in (dtypes | dict(zip(names.outputs, (own for _, own in outputs), strict=True))).items():
            if self.mixes_dtypes and own != dtype:
                spec.dtype(tensor, name_of(own))
        # A spec's state has its channels last, and one output for each input.
        state = {
            closed_state[node]: tensor
            for tensor, node in zip(names.inputs, self.inputs.values(), strict=True)
            if node in closed_state and layout == "channels_last"
        }
        for place, tensor in state.items():
            spec.state(tensor, names.outputs[place])
            spec.set("closed_state", "true")
        named = {tensor: weights[place] for tensor, place in names.weights.items()}
        named |= {tensor: Weight(number, (1,) * rank) for tensor, (number, rank) in names.numbers.items()}
        return Written(spec.yaml(), list(self.inputs.values()), named)

    def _add(self, values: dict[str, Any], value: object) -> str:
        key = next(self._keys)
        values[key] = value
        return key

    def _needed_for(self, keys: set[str]) -> set[str]:
        """What a spec cannot hold matters only in these."""
        for key, op in reversed(self.ops.items()):
            keys.update(op.operands() if key in keys else ())
        return keys

    def _transcribe(
        self, draft: Transcript, sizes: SizeWriter, needed: set[str]
    ) -> tuple[dict[str, int], dict[int, Weight]]:
        """Returns each value's place in the draft, and the weight at each place that has one."""
        weights: dict[int, Weight] = {}

        def place_of(weight: Weight, wish: str = "") -> int:
            place = draft.weight(wish, weight.shape, self._checkpoint_names.get(weight.source, ""))
            weights[place] = weight
            return place

        # So the draft can tell the calls of one layer.
        place_in_layer = functools.cache(lambda _layer, _part, weight: place_of(weight))
        places = {key: draft.input(node.name, sizes.shape_of(node)) for key, node in self.inputs.items()}
        places |= {key: place_of(*param) for key, param in self.params.items()}
        places |= {key: draft.number(number) for key, number in self.numbers.items()}
        for key, op in self.ops.items():
            if key not in needed:
                continue
            if op.kind == "reshape" and sizes.dims:
                sizes.learn_products(self.shapes[op.source], draft.shape(places[op.source]))
            operands = [places[x] if isinstance(x, str) else draft.number(x) for x in op.operands_and_numbers()]
            settings = {word: sizes.written(value) for word, value in op.settings().items()}
            own = {part: place_in_layer(op.layer, part, weight) for part, weight in op.weights.items()}
            try:
                places[key] = draft.op(op.kind, operands, settings, own, op.layer)
            except Error as reason:
                raise Unsupported(str(reason)) from None
            if key in self.shapes and sizes.dims:
                sizes.learn(self.shapes[key], draft.shape(places[key]))
        return places, weights
