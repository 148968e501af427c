"""torch.compile(model, backend="upfuse")."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch.fx import GraphModule, Node

from upfuse._core import Error
from upfuse.pytorch.dynamo import DynamoGraph
from upfuse.pytorch.gradients import needs_gradients
from upfuse.pytorch.graphs import example
from upfuse.pytorch.layouts import has_layout
from upfuse.pytorch.partition import Region, find_region, is_transposed_convolution, log
from upfuse.pytorch.runner import Runner

PIPELINE_OPTIONS = ("backend", "schedule", "rewrites", "tune")


@dataclass
class Settings:
    rest: str = "inductor"
    compare_weights: bool = True
    cpu_reference: bool = False


def read_options(options: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    own = [field.name for field in fields(Settings)]
    for key in options:
        if key not in own and key not in PIPELINE_OPTIONS:
            raise Error(f"the upfuse backend has no option '{key}'; it has {', '.join([*own, *PIPELINE_OPTIONS])}")
    settings = Settings(**{key: value for key, value in options.items() if key in own})
    return settings, {key: value for key, value in options.items() if key in PIPELINE_OPTIONS}


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def erase(graph: DynamoGraph, nodes: Sequence[Node]) -> None:
    """Erases the nodes, and the computing of weights that only they used."""
    doomed, owner = set(nodes), nodes[0].graph
    orphans: set[Node] = set()
    for node in reversed(owner.nodes):
        if node in doomed or (node in orphans and not node.users and graph.is_constant(node)):
            orphans.update(source for source in node.all_input_nodes if source.op != "placeholder")
            owner.erase_node(node)


def replace(graph: DynamoGraph, region: Region, runner: Runner) -> None:
    owner = region.nodes[0].graph
    with owner.inserting_before(region.nodes[-1].next):
        arguments = (runner.key, region.written.inputs, runner.recipe.sources)
        call = owner.call_function(torch.ops.upfuse.region.default, arguments)
        call.meta["example_value"] = [example(nodes[0]) for nodes in region.outputs]
        for index, nodes in enumerate(region.outputs):
            output = owner.call_function(operator.getitem, (call, index))
            output.meta["example_value"] = example(nodes[0])
            if not has_layout(example(output), region.layout):
                output = owner.call_method("contiguous", (output,))
                output.meta["example_value"] = example(nodes[0])
            for node in nodes:
                node.replace_all_uses_with(output, lambda user: user not in region.nodes)
    erase(graph, region.nodes)


def replace_regions(module: GraphModule, settings: Settings, pipeline_options: dict[str, Any]) -> list[Runner]:
    anchors = [node for node in module.graph.nodes if is_transposed_convolution(node)]
    if anchors and needs_gradients(module):
        warn_once("upfuse is for inference, and leaves graphs that need gradients to PyTorch; use torch.no_grad()")
        return []
    runners = []
    taken: set[Node] = set()
    for anchor in anchors:
        # A new reader each time, since a replacement changes the arguments of the nodes after it.
        graph, device = DynamoGraph(), example(anchor).device.type
        if device != "cuda" and not (device == "cpu" and settings.cpu_reference):
            warn_once(f"upfuse runs on NVIDIA GPUs, and leaves tensors on the device '{device}' to PyTorch")
        elif anchor not in taken and (region := find_region(graph, anchor)):
            log.info("upfuse takes:\n%s", region.written.yaml)
            runners.append(Runner(region, settings.compare_weights, pipeline_options))
            taken.update(region.nodes)
            replace(graph, region, runners[-1])
    module.recompile()
    return runners


def compile_graph(
    module: GraphModule, example_inputs: list[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    if mode is not None and mode not in torch._inductor.list_mode_options():
        raise Error(f"the upfuse backend has no mode '{mode}'; it has {', '.join(torch._inductor.list_mode_options())}")
    settings, pipeline_options = read_options(options or {})
    runners = replace_regions(module, settings, pipeline_options)
    # A mode is Inductor's, and so for the rest of the graph. PyTorch allows no options beside it.
    patches = {"config_patches": torch._inductor.list_mode_options(mode)} if mode else {}
    compiled = torch._dynamo.lookup_backend(settings.rest)(module, example_inputs, **patches)

    def run(*arguments: Any, _owned: list[Runner] = runners) -> Any:
        return compiled(*arguments)

    return run
