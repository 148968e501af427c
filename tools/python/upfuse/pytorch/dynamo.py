"""Reads the graph that torch.compile hands to a backend, whose nodes are Python calls."""

import operator
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from upfuse.pytorch.graphs import (
    Expansion,
    Graph,
    Unsupported,
    example,
    is_pure,
    is_repeatable,
    op_name,
    same_shape,
    same_size,
)

NUMBERS = int | float | torch.SymInt | torch.SymFloat


def stand_in(value: Any) -> Any:
    """A fresh fake tensor, which a call may change without harm to the graph's own."""
    if isinstance(value, NUMBERS):
        return value
    if type(value) is not FakeTensor or value.layout != torch.strided:
        raise Unsupported(f"it takes a {type(value).__name__}")
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)


def trace(node: Node) -> Expansion:
    result = example(node)
    first = result[0] if isinstance(result, tuple | list) and result else result
    if node.op not in ("call_function", "call_method") or type(first) is not FakeTensor:
        raise Unsupported("it is not a call that gives a plain tensor")

    def call(*values: Any) -> Any:
        known = dict(zip(node.all_input_nodes, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
        if node.op == "call_method":
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        return node.target(*args, **kwargs)

    try:
        with first.fake_mode, torch.no_grad():
            graph = make_fx(call, pre_dispatch=True)(*map(stand_in, map(example, node.all_input_nodes))).graph
    except Exception as error:  # A node may call anything. PyTorch keeps what cannot be traced alone.
        raise Unsupported(f"it cannot be traced: {error}") from error
    traced = graph.output_node().args[0]
    # An op such as unsqueeze_ changes the examples of earlier nodes after the fact.
    if isinstance(traced, Node) and not same_shape(example(traced).shape, first.shape):
        raise Unsupported("its result is later reshaped in place")
    sources = dict(zip(graph.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    return Expansion([inner for inner in graph.nodes if inner.op == "call_function"], sources, traced)


class DynamoGraph(Graph):
    drops_side_effects = False

    def __init__(self) -> None:
        self._expansions: dict[Node, Expansion | Unsupported] = {}
        self._constants: dict[Node, bool] = {}

    def expand(self, node: Node) -> Expansion:
        if node not in self._expansions:
            try:
                self._expansions[node] = trace(node)
            except Unsupported as reason:
                self._expansions[node] = reason
        expansion = self._expansions[node]
        if isinstance(expansion, Unsupported):
            raise expansion
        return expansion

    def tensor_calls(self, node: Node) -> list[Node] | None:
        """The node's ATen calls, apart from arithmetic on sizes. None if they are unknown."""
        if node.target is operator.getitem and isinstance(example(node.args[0]), tuple | list):
            return []
        if node.target is torch.tensor and not node.all_input_nodes:
            return []  # To trace a literal would put it on the device.
        try:
            return [call for call in self.expand(node).calls if not isinstance(example(call), NUMBERS)]
        except Unsupported:
            return None

    def op_names(self, node: Node) -> set[str]:
        return {op_name(call) for call in self.tensor_calls(node) or ()}

    def is_pure(self, node: Node) -> bool:
        if node.op == "placeholder" or isinstance(example(node), NUMBERS | torch.Size):
            return True
        calls = self.tensor_calls(node)
        return calls is not None and all(map(is_pure, calls))

    def is_constant(self, node: Node) -> bool:
        if node not in self._constants:
            self._constants[node] = self._find_constant(node)
        return self._constants[node]

    def is_param(self, node: Node) -> bool:
        # Only values along one axis can be folded. Larger ones, such as a streaming model's state, may often change.
        return self.is_constant(node) and sum(not same_size(size, 1) for size in example(node).shape) <= 1

    def _find_constant(self, node: Node) -> bool:
        # The search goes depth first to a graph input, so it keeps its own stack.
        pending, seen = [node], {node}
        while pending:
            current = pending.pop()
            if self._constants.get(current) is False or not self._keeps_its_value(current):
                return False
            pending += [source for source in current.all_input_nodes if source not in seen]
            seen.update(current.all_input_nodes)
        calls = [self.tensor_calls(other) for other in seen if other.op != "placeholder"]
        return all(some is not None and all(map(is_repeatable, some)) for some in calls)

    @staticmethod
    def _keeps_its_value(node: Node) -> bool:
        value = example(node)
        if type(value) is not FakeTensor or (not value.is_inference() and value._version > 0):
            return False
        # Dynamo marks a module's parameters, buffers and other tensors so.
        return node.op != "placeholder" or bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
