"""Runs a model under torch.compile, and notes what the backend would take of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from upfuse.explanation import Explanation, Stretch
from upfuse.pytorch.dynamo import DynamoGraph, function_name, is_convolution, place_of
from upfuse.pytorch.ops import TRANSPOSED_CONVOLUTIONS
from upfuse.pytorch.partition import partition


class MultiplyCounter(Interpreter):
    """Counts as the graph runs, since one graph may serve many calls, and many sizes."""

    def __init__(self, module: GraphModule, multiplies: dict[Node, int]) -> None:
        super().__init__(module)
        self._multiplies = multiplies

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if is_convolution(node):
            positional, named = self.fetch_args_kwargs_from_env(node)
            given = dict(zip(("input", "weight"), positional, strict=False)) | named
            grid = given["input"] if function_name(node) in TRANSPOSED_CONVOLUTIONS else result
            count = grid.numel() * math.prod(given["weight"].shape[1:])
            self._multiplies[node] = self._multiplies.get(node, 0) + count
        return result


def explain_model(model: Callable[..., Any], inputs: Sequence[Any]) -> Explanation:
    partitions = []
    multiplies: dict[Node, int] = {}

    def note(module: GraphModule, _: list[Any]) -> Callable[..., Any]:
        partitions.append(partition(module, DynamoGraph(), takes_cpu=True))
        return MultiplyCounter(module, multiplies).run

    def stretch(nodes: Sequence[Node], reason: str, spec: str = "") -> Stretch:
        convolutions = [node for node in nodes if is_convolution(node)]
        count = sum(multiplies.get(node, 0) for node in convolutions)
        return Stretch([place_of(node) for node in convolutions], count, reason, spec)

    # Dynamo compiles a function only a few times, and would not show it to one more backend.
    torch.compiler.reset()
    try:
        with torch.no_grad():
            torch.compile(model, backend=note)(*((inputs,) if isinstance(inputs, torch.Tensor) else inputs))
    finally:
        torch.compiler.reset()
    regions = [region for found in partitions for region in found.regions]
    return Explanation(
        [stretch(region.nodes, region.ending, region.written.yaml) for region in regions],
        [stretch([node], reason) for found in partitions for node, reason in found.kept.items()],
    )
