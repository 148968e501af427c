"""Finds the regions of a graph, each of which one spec can replace.

A region runs at the place of its last node. So it grows only past nodes that neither read it nor have side effects.
"""

import functools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch.fx import GraphModule, Node

from upfuse._core import Error, Spec, generates_convolutions
from upfuse.pytorch.dynamo import is_convolution, is_shape, place_of
from upfuse.pytorch.exits import Exits
from upfuse.pytorch.graphs import Graph, Unsupported, example
from upfuse.pytorch.layouts import layout_of
from upfuse.pytorch.products import MATMULS
from upfuse.pytorch.translator import Output, Translator
from upfuse.pytorch.writer import Written

log = logging.getLogger("upfuse")
# What the copy into a cache is written with.
MOVES = ("alias", "cat", "clone", "select", "slice", "to", "unsqueeze")


class Region(NamedTuple):
    nodes: list[Node]
    written: Written
    layout: str
    outputs: list[Output]
    # Those of its nodes that PyTorch takes again, as views of its outputs or inputs.
    views: list[Node]
    # Where and why it ends, unless that is the end of the graph.
    ending: str = ""


class Partition(NamedTuple):
    regions: list[Region]
    # The convolutions that stay with PyTorch, and why.
    kept: dict[Node, str]


def log_region(yaml: str) -> None:
    log.info("upfuse takes:\n%s", yaml)


def before(node: Node, reason: object) -> str:
    return f"before {place_of(node)}: {reason}"


def is_anchor(graph: Graph, node: Node) -> bool:
    """A convolution of weights is done once, as other arithmetic on them is."""
    return is_convolution(node) and not graph.is_constant(node)


class RegionFinder:
    """Grows a region from its first convolution, the anchor, over nodes that no other region has taken."""

    def __init__(self, graph: Graph, anchor: Node, taken: Collection[Node]) -> None:
        self._graph, self._anchor, self._taken = graph, anchor, taken

    def find(self) -> Region:
        nodes, ending = self._grow()
        if ending:
            nodes, ending = self._without_last_linears(nodes, ending)
        dropped = 0
        while True:
            try:
                return self._close_with_producers(nodes, is_last=not ending)._replace(ending=ending)
            except Error as reason:
                if len(nodes) == 1:
                    raise
                # The cause is mostly near the end. If it is not, longer steps keep the search short.
                length = max(1, len(nodes) - 1 - dropped // 8)
                dropped += len(nodes) - length
                nodes, ending = nodes[:length], before(nodes[length], reason)

    def _translate(self, nodes: Sequence[Node]) -> Translator:
        translator = Translator(self._graph, example(self._anchor).dtype, example(self._anchor).device, is_region=True)
        for node in nodes:
            if not is_shape(node):
                translator.add(node)
        return translator

    def _translates_alone(self, node: Node) -> bool:
        try:
            self._translate([node])
        except Unsupported:
            return False
        return True

    def _grow(self) -> tuple[list[Node], str]:
        translator, nodes = self._translate([self._anchor]), {self._anchor: None}
        node = self._anchor.next
        while node.op != "output":
            is_branch = is_anchor(self._graph, node) and node not in self._taken and self._translates_alone(node)
            if is_branch or any(source in nodes for source in node.all_input_nodes):
                try:
                    if node in self._taken:
                        raise Unsupported("another region has it")
                    if not is_shape(node):
                        translator.add(node)
                except Unsupported as reason:
                    return list(nodes), before(node, reason)
                nodes[node] = None
            elif not self._graph.is_pure(node):
                return list(nodes), before(node, "it may have side effects")
            node = node.next
        return list(nodes), ""

    def _is_linear(self, node: Node) -> bool:
        return not self._graph.op_names(node).isdisjoint(("linear", *MATMULS))

    def _without_last_linears(self, nodes: list[Node], ending: str) -> tuple[list[Node], str]:
        """They lead into attention or the like, where no convolution gains from them."""
        last = max(index for index, node in enumerate(nodes) if is_convolution(node))
        for index in range(last + 1, len(nodes)):
            if self._is_linear(nodes[index]):
                return nodes[:index], before(nodes[index], "PyTorch keeps linear layers that lead to no convolution")
        return nodes, ending

    def _producers(self, nodes: Sequence[Node], takes_linears: bool, takes_copies: bool) -> Iterator[Node]:
        """What only the region reads. With `takes_copies`, returned copies may read it too, and come along."""
        inside, node = set(nodes), nodes[-1]
        while node.op != "root" and (node in inside or self._graph.is_pure(node)):
            if node not in inside and not inside.isdisjoint(node.users):
                others = [user for user in node.users if user not in inside]
                copies = [self._returned_copy(user) if takes_copies else [] for user in others]
                if all(copies) and self._may_produce(node) and (takes_linears or not self._is_linear(node)):
                    inside.add(node)
                    yield node
                    yield from (step for copy in copies for step in copy)
            node = node.prev

    def _is_sole_move(self, node: Node) -> bool:
        return len(node.users) == 1 and not self._graph.op_names(node).isdisjoint(MOVES) and self._may_produce(node)

    def _returned_copy(self, node: Node) -> list[Node]:
        """The moves from this node on, if they only fill a copy for the graph to return, as for a cache."""
        while self._is_sole_move(node):
            (user,) = node.users
            if user.op == "output":
                return [] if self._graph.op_names(node).isdisjoint(("clone", "cat")) else self._moves_into(node)
            node = user
        return []

    def _moves_into(self, node: Node) -> list[Node]:
        sources = filter(self._is_sole_move, node.all_input_nodes)
        return [node, *(move for source in sources for move in self._moves_into(source))]

    def _may_produce(self, node: Node) -> bool:
        is_computed = node.op != "placeholder" and isinstance(example(node), torch.Tensor)
        return (
            is_computed
            and node not in self._taken
            and not self._graph.is_constant(node)
            and self._translates_alone(node)
        )

    def _close_with_producers(self, nodes: list[Node], is_last: bool) -> Region:
        """Linear layers in front are taken only if that leaves nothing to PyTorch, and copies only at its end."""
        attempts = [(True, False), (False, True)] if is_last else []
        for takes_linears, takes_copies in [*attempts, (False, False)]:
            producers = set(self._producers(nodes, takes_linears, takes_copies)) - set(nodes)
            if not producers or (takes_linears and not any(map(self._is_linear, producers))):
                continue
            try:
                region = self._close(sorted([*producers, *nodes]))
            except Error:
                continue
            if not takes_linears or all(node.op == "placeholder" for node in region.written.inputs):
                return region
        return self._close(nodes)

    def _close(self, nodes: list[Node]) -> Region:
        """The region of just these nodes, if the rest of the graph cannot tell its outputs from PyTorch's."""
        layout, translator = self._graph.layout_for_all() or layout_of(example(self._anchor)), self._translate(nodes)
        outputs, views = Exits(self._graph, nodes, layout, translator).find()
        written = translator.finish(self._anchor.name, outputs, layout)
        if not written.inputs:
            raise Unsupported("it has no input")
        return Region(nodes, written, layout, outputs, views)


def require_device(device: str, takes_cpu: bool) -> None:
    if device != "cuda" and not (device == "cpu" and takes_cpu):
        raise Unsupported(f"upfuse runs on NVIDIA GPUs, and leaves tensors on the device '{device}' to PyTorch")


def architecture_of(device: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (9, 0)
    return f"sm_{major}{minor}"


def is_quicker(spec: str, architecture: str) -> bool:
    """With only cuDNN's convolutions it runs what PyTorch would, but keeps PyTorch from fusing across its ends."""
    return generates_convolutions(Spec.from_string(spec), architecture)


def take_regions(
    anchors: Sequence[Node], find: Callable[[Node, frozenset[Node]], Region], judge: Callable[[Region, Node], bool]
) -> Partition:
    found = Partition([], {})
    taken: frozenset[Node] = frozenset()
    for anchor in (node for node in anchors if node not in taken and node not in found.kept):
        try:
            region = find(anchor, taken)
            if not judge(region, anchor):
                reason_to_keep = "cuDNN is estimated to be quickest for it, and PyTorch calls that itself"
                found.kept.update(dict.fromkeys(filter(is_convolution, region.nodes), reason_to_keep))
                continue
        except Error as reason:
            found.kept[anchor] = str(reason)
            continue
        found.regions.append(region)
        taken = taken.union(region.nodes)
    # A region may take one in front of its anchor.
    return found._replace(kept={node: reason for node, reason in found.kept.items() if node not in taken})


def partition(
    module: GraphModule, graph: Graph, takes_cpu: bool, takes_slower: bool = False, estimates: bool = True
) -> Partition:
    """With `estimates`, the regions are planned, side by side.

    One that has no verdict yet counts as taken, so the search is repeated until it meets no such region.
    """
    anchors = [node for node in module.graph.nodes if is_anchor(graph, node)]
    has_gradients = bool(anchors) and graph.needs_gradients(module)
    plans: dict[tuple[str, str], Future[bool]] = {}
    settled: set[tuple[str, str]] = set()

    @functools.cache
    def find(anchor: Node, taken: frozenset[Node]) -> Region:
        if has_gradients:
            raise Unsupported(
                "upfuse is for inference, and leaves graphs that need gradients to PyTorch; use torch.no_grad()"
            )
        require_device(example(anchor).device.type, takes_cpu)
        return RegionFinder(graph, anchor, taken).find()

    def judge(region: Region, anchor: Node) -> bool:
        if not estimates:
            return True
        key = region.written.yaml, architecture_of(example(anchor).device)
        if key not in plans:
            plans[key] = threads.submit(is_quicker, *key)
        # The estimate also refuses a card or a spec for which there is no plan.
        return key not in settled or plans[key].result() or takes_slower

    with ThreadPoolExecutor() as threads:
        found = take_regions(anchors, find, judge)
        while len(settled) < len(plans):
            settled.update(plans)
            found = take_regions(anchors, find, judge)
    for node, reason in found.kept.items():
        log.info("PyTorch keeps %s: %s", place_of(node), reason)
    for region in found.regions:
        log_region(region.written.yaml)
        if region.ending:
            log.info("that region ends %s", region.ending)
    return found
