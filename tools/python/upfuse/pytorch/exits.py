"""How the rest of a graph gets a region's results, with the strides and the shared memory that PyTorch gives them."""

import operator
from collections.abc import Sequence

import torch
from torch.fx import Node

from upfuse.pytorch.graphs import Graph, Unsupported, example, storages_of
from upfuse.pytorch.layouts import has_layout, order_for
from upfuse.pytorch.translator import Output, Translator
from upfuse.pytorch.values import Value


class Exits:
    """Where a view cannot be an output, the tensor behind it becomes one, and PyTorch takes the view of that."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], layout: str, translator: Translator) -> None:
        self._graph, self._nodes, self._layout, self._translator = graph, nodes, layout, translator
        self._inside = set(nodes)
        sources = {source for node in nodes for source in node.all_input_nodes} - self._inside
        self._given = {storage for source in sources for storage in storages_of(source)}

    def find(self) -> tuple[list[Output], list[Node]]:
        """The spec's outputs, and the views."""
        views: set[Node] = set()
        while True:
            hidden = self._inside - views
            seen = [node for node in self._nodes if node in hidden and not hidden.issuperset(node.users)]
            obstacles = {node: reason for node in seen if (reason := self._obstacle(node, seen))}
            more = set(filter(self._is_view, obstacles))
            if not more:
                break
            views |= more
        if obstacles:
            raise Unsupported(next(iter(obstacles.values())))
        alike: dict[Value | str, list[Node]] = {}
        for node in seen:
            value = self._translator.value_of(node)
            alike.setdefault(value.name if self._graph.may_share(node, self._inside) else value, []).append(node)
        return [Output(nodes, self._order(nodes[0]) or ()) for nodes in alike.values()], sorted(views)

    def _is_view(self, node: Node) -> bool:
        if not node.all_input_nodes or not self._graph.is_pure(node):
            return False
        source, storages = node.all_input_nodes[0], storages_of(node)
        if node.target is operator.getitem and isinstance(example(source), tuple | list):
            return self._is_view(source)
        return bool(storages) and storages <= storages_of(source)

    def _order(self, node: Node) -> tuple[int, ...] | None:
        tensor = example(node)
        if has_layout(tensor, self._layout) or has_layout(tensor, "contiguous"):
            return ()
        if self._is_view(node):
            return None
        return () if self._graph.may_restride(node, self._inside) else order_for(tensor, self._layout)

    def _value(self, node: Node) -> Value | None:
        try:
            return self._translator.value_of(node)
        except Unsupported:
            return None

    def _obstacle(self, node: Node, seen: Sequence[Node]) -> str:
        """Why it can be no output beside the others."""
        if not isinstance(example(node), torch.Tensor):
            return f"PyTorch needs {node.name}, which is not a tensor"
        if self._order(node) is None:
            return f"{node.name} has strides that no spec gives"
        try:
            value = self._translator.value_of(node)
        except Unsupported as reason:
            return str(reason)
        storages = storages_of(node)
        others = (other for other in seen if other is not node and self._value(other) is not value)
        if storages & self._given or any(storages & storages_of(other) for other in others):
            return "an output is a view of another tensor that PyTorch sees"
        return ""
