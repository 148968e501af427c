"""A whole module as a spec, through torch.export."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node

from upfuse._core import Error
from upfuse.pytorch.constants import WeightRecipe
from upfuse.pytorch.graphs import Expansion, Graph, Unsupported, example, is_pure, is_repeatable, op_name
from upfuse.pytorch.layouts import layout_of
from upfuse.pytorch.translator import Translator, module_path


class ExportedGraph(Graph):
    drops_side_effects = True

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self.nodes: list[Node] = list(program.graph.nodes)
        self.inputs: list[Node] = []
        self._names: dict[Node, str] = {}
        for node, described in zip(self.nodes, program.graph_signature.input_specs, strict=False):
            if described.kind != InputKind.USER_INPUT:
                self._names[node] = described.target
            elif isinstance(example(node), torch.Tensor):
                self.inputs.append(node)
        self._constants = set(self._names)
        for node in self.nodes:
            if node.op == "call_function" and is_repeatable(node) and self._constants.issuperset(node.all_input_nodes):
                self._constants.add(node)

    def expand(self, node: Node) -> Expansion:
        return Expansion([node], {}, node)

    def is_constant(self, node: Node) -> bool:
        return node in self._constants

    def checkpoint_names(self) -> dict[Node, str]:
        return self._names

    def calls_that_matter(self) -> list[Node]:
        """In order: what the results need, and what writes to a tensor."""
        needed = {self.nodes[-1]}
        for node in reversed(self.nodes):
            if node.op == "call_function" and not is_pure(node) and not self._only_counts(node):
                needed.add(node)
            needed.update(node.all_input_nodes if node in needed else ())
        return [
            node
            for node in self.nodes
            if node in needed
            and node.op == "call_function"
            and not self.is_constant(node)
            and isinstance(example(node), torch.Tensor | tuple | list)
        ]

    def _only_counts(self, node: Node) -> bool:
        """As batch norm counts its batches in training."""
        if op_name(node) != "add" or node.users or node.args[0] not in self._names:
            return False
        return len(node.args[0].users) == 1 and not example(node).is_floating_point()


def import_module(
    module: torch.nn.Module, example_inputs: Sequence[Any], dynamic_shapes: Any
) -> tuple[str, dict[str, torch.Tensor]]:
    title = type(module).__name__
    arguments = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else tuple(example_inputs)
    # With gradients off, a torch.no_grad() in the module changes nothing, and so makes no subgraph.
    with torch.no_grad():
        program = torch.export.export(module, arguments, dynamic_shapes=dynamic_shapes)
    graph = ExportedGraph(program)
    dtypes = {str(example(node).dtype) for node in graph.inputs}
    if len(dtypes) != 1:
        raise Error(f"cannot import {title}: its inputs must be tensors of one dtype, not {sorted(dtypes)}")

    place = "its inputs"
    try:
        translator = Translator(graph, example(graph.inputs[0]))
        for node in graph.inputs:
            translator.value_of(node)
        for node in graph.calls_that_matter():
            place = f"{node.target}" + (f" in '{module_path(node)}'" if module_path(node) else "")
            translator.add(node)
        results, outputs = graph.nodes[-1].args[0], []
        for result in results:
            if not isinstance(result, Node):
                raise Error(f"cannot import {title}: it returns {result!r}, which is not a tensor")
            place = f"its result, from {result.target}"
            outputs.append(translator.value_of(result))
        written = translator.finish(title, outputs, layout_of(example(graph.inputs[0])))
    except Unsupported as reason:
        raise Error(f"cannot import {title} because of {place}: {reason}") from None

    recipe = WeightRecipe(written.weights)
    state = {**program.state_dict, **program.constants}
    weights = recipe([state[graph.checkpoint_names()[node]] for node in recipe.sources])
    return written.yaml, {name: weight.clone() for name, weight in weights.items()}
