"""Replaces the regions of a graph by calls of the op for a region."""

import operator
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import torch
from torch.fx import GraphModule, Node

from upfuse.libraries import inverse_of
from upfuse.pytorch.dynamo import is_shape
from upfuse.pytorch.graphs import Graph, example
from upfuse.pytorch.layouts import has_exact_strides, has_layout, memory_order
from upfuse.pytorch.original import Original
from upfuse.pytorch.partition import Region
from upfuse.pytorch.region_op import REGION


def erase(graph: Graph, owner: torch.fx.Graph, regions: Sequence[Region]) -> None:
    """Erases the regions' nodes, and the computing of weights that only they used."""
    doomed = {node for region in regions for node in region.nodes}
    orphans: set[Node] = set()
    for node in reversed(owner.nodes):
        if node in doomed or (node in orphans and not node.users and graph.is_constant(node)):
            orphans.update(source for source in node.all_input_nodes if source.op != "placeholder")
            owner.erase_node(node)


def insert_item(sequence: Node, index: int, value: Any) -> Node:
    item = sequence.graph.call_function(operator.getitem, (sequence, index))
    item.meta["example_value"] = value
    return item


def insert_sizes(node: Node) -> list[Node]:
    return [insert_item(node, *entry) for entry in enumerate(example(node))] if is_shape(node) else [node]


def insert_restride(node: Node, order: list[int]) -> Node:
    """Sets the strides of axes of length 1. PyTorch picks layouts by them, and its attention needs them aligned."""
    dense = node.graph.call_method("permute", (node, order))
    return node.graph.call_method("permute", (node.graph.call_method("view_as", (dense, dense)), inverse_of(order)))


def without_restrides(node: Node) -> Node:
    """The node that has the same values."""
    if node.target == "permute" and node.args[0].target == "view_as":
        node = node.args[0].args[0].args[0]
    return node.args[0] if node.target == "contiguous" else node


def insert_call(graph: Graph, region: Region, key: str, original: Original, taken: Set[Node]) -> dict[Node, Node]:
    """Returns the new node for each of the region's nodes that others read. `taken` is what any region computes."""
    owner = region.nodes[0].graph
    successors: dict[Node, Node] = {}
    with owner.inserting_before(region.nodes[-1].next):
        sizes = [size for node in original.sizes for size in insert_sizes(node)]
        call = owner.call_function(REGION, (key, original.tensors, original.sources, sizes))
        call.meta["example_value"] = [output.example() for output in region.outputs]
        for index, (nodes, order) in enumerate(region.outputs):
            wanted, layout = example(call)[index], region.layout
            output = insert_item(call, index, wanted)
            if not all(graph.may_restride(node, taken) for node in nodes):
                if not has_layout(wanted, layout):
                    output, layout = owner.call_method("contiguous", (output,)), "contiguous"
                if not has_exact_strides(wanted, layout):
                    output = insert_restride(output, memory_order(wanted))
            if order:
                output = owner.call_method("permute", (output, inverse_of(order)))
            output.meta["example_value"] = example(nodes[0])
            successors |= dict.fromkeys(nodes, output)
        for view in region.views:
            successors[view] = owner.node_copy(view, lambda source: successors.get(source, source))
    return successors


def splice(module: GraphModule, graph: Graph, regions: Sequence[Region], originals: Mapping[str, Original]) -> None:
    """`originals` has the key of each region."""
    taken = {node for region in regions for node in region.nodes if node not in region.views}
    calls = zip(regions, originals.items(), strict=True)
    # All calls come first, since one may read the nodes of another region.
    for successors in [insert_call(graph, region, *call, taken) for region, call in calls]:
        for node, successor in successors.items():
            node.replace_all_uses_with(successor)
    erase(graph, module.graph, regions)


def call_regions_by(module: GraphModule, function: Callable[..., list[torch.Tensor]]) -> None:
    """In the place of the op, for which the dispatcher would convert each weight at each call."""
    for node in module.graph.find_nodes(op="call_function", target=REGION):
        node.target = function
    module.recompile()
