"""Finds the region around a transposed convolution that one spec can replace.

A region runs at the place of its last node. So it grows only past nodes that neither read it nor have side effects.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from torch.fx import Node

from upfuse._core import Error
from upfuse.pytorch.dynamo import DynamoGraph
from upfuse.pytorch.graphs import Unsupported, example
from upfuse.pytorch.layouts import has_layout, layout_of
from upfuse.pytorch.ops import BINARY, CLAMPS, CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS, UNARY
from upfuse.pytorch.translator import Translator
from upfuse.pytorch.values import Value
from upfuse.pytorch.writer import Written

log = logging.getLogger("upfuse")

IN_FRONT = {*UNARY, *BINARY, *CLAMPS, "prelu", "pad"}


class Region(NamedTuple):
    nodes: list[Node]
    written: Written
    layout: str
    # For each output of the spec, the nodes that stand for it. After an in-place op there are several.
    outputs: list[list[Node]]


def is_transposed_convolution(node: Node) -> bool:
    return node.op == "call_function" and getattr(node.target, "__name__", "").split(".")[0] in TRANSPOSED_CONVOLUTIONS


def translate(graph: DynamoGraph, anchor: Node, nodes: list[Node]) -> Translator:
    translator = Translator(graph, example(anchor))
    for node in nodes:
        translator.add(node)
    return translator


def producers(graph: DynamoGraph, anchor: Node) -> Iterator[Node]:
    """The chain of pointwise ops that only feeds the anchor, last first."""
    consumer, node = anchor, anchor.prev
    while node.op not in ("root", "placeholder") and graph.is_pure(node):
        if consumer.args and node is consumer.args[0]:
            names = graph.op_names(node)
            if len(node.users) > 1 or not names or not names <= IN_FRONT or graph.is_constant(node):
                return
            yield (consumer := node)
        node = node.prev


def grow(graph: DynamoGraph, anchor: Node) -> list[Node]:
    nodes = [anchor]
    for node in producers(graph, anchor):
        try:
            translate(graph, anchor, [node, *nodes])
        except Unsupported:
            break
        nodes.insert(0, node)
    translator = translate(graph, anchor, nodes)
    node = anchor.next
    while node.op != "output":
        if any(source in nodes for source in node.all_input_nodes):
            try:
                if graph.op_names(node) & set(CONVOLUTIONS):
                    raise Unsupported("PyTorch keeps ordinary convolutions")
                translator.add(node)
            except Unsupported as reason:
                log.info("the region of %s ends before %s: %s", anchor.name, node.name, reason)
                break
            nodes.append(node)
        elif not graph.is_pure(node):
            log.info("the region of %s ends before %s, which may have side effects", anchor.name, node.name)
            break
        node = node.next
    return nodes


def close(graph: DynamoGraph, anchor: Node, nodes: list[Node]) -> Region:
    """The region of just these nodes, if the rest of the graph cannot tell its outputs from PyTorch's."""
    translator, layout = translate(graph, anchor, nodes), layout_of(example(anchor))
    outputs: dict[Value, list[Node]] = {}
    for node in nodes:
        if any(user not in nodes for user in node.users):
            outputs.setdefault(translator.value_of(node), []).append(node)
    memories = {value.memory for value in outputs}
    if len(memories) < len(outputs) or any(memory.is_given for memory in memories):
        raise Unsupported("an output is a view of another tensor that PyTorch sees")
    for first, *_ in outputs.values():
        if not has_layout(example(first), layout) and not has_layout(example(first), "contiguous"):
            raise Unsupported(f"{first.name} has strides that no spec gives")
    written = translator.finish(anchor.name, [first for first, *_ in outputs.values()], layout)
    if not written.inputs:
        raise Unsupported("it has no input")
    return Region(nodes, written, layout, list(outputs.values()))


def find_region(graph: DynamoGraph, anchor: Node) -> Region | None:
    try:
        nodes = grow(graph, anchor)
    except Unsupported as reason:
        log.info("PyTorch keeps %s: %s", anchor.name, reason)
        return None
    while anchor in nodes:
        try:
            return close(graph, anchor, nodes)
        except Error as reason:
            log.info("PyTorch keeps %s: %s", nodes.pop().name, reason)
    return None
