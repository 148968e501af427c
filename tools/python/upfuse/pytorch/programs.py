"""A trace whose regions are replaced, as data, and the program that runs it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from upfuse._core import Spec
from upfuse.pipeline import Pipeline
from upfuse.pytorch.interfaces import Form, Interface, resolve
from upfuse.pytorch.partition import partition
from upfuse.pytorch.pools import Pool
from upfuse.pytorch.region_op import REGION, take_apart
from upfuse.pytorch.runner import RegionCode, Runner
from upfuse.pytorch.splicing import call_regions_by, splice, without_restrides
from upfuse.pytorch.traces import Trace
from upfuse.pytorch.weights import Tensors


class Translation(NamedTuple):
    interface: Interface
    graph: torch.fx.Graph
    # Each with the places of its weights' sources among the interface's weights. A call's key is an index here.
    regions: list[tuple[RegionCode, list[int]]]
    # Why PyTorch keeps all convolutions, if it does.
    complaint: str


def translate(trace: Trace, takes_cpu: bool, estimates: bool) -> Translation:
    graph = trace.module.graph
    found = partition(trace.module, trace.graph, takes_cpu, estimates=estimates)
    places = {node: place for place, node in enumerate(graph.find_nodes(op="placeholder"))}
    parts = [take_apart(region, trace.graph) for region in found.regions]
    splice(trace.module, trace.graph, found.regions, {str(index): part[2] for index, part in enumerate(parts)})
    layouts: dict[Node, str] = {}
    for call in graph.find_nodes(op="call_function", target=REGION):
        call.update_arg(2, [])  # A pool has them.
        layouts |= dict.fromkeys(call.users, parts[int(call.args[0])][0].layout)
    outputs = [
        form._replace(layout=layouts[node]) if isinstance(form, Form) and node in layouts else form
        for node, form in zip(graph.output_node().args[0], trace.interface.outputs, strict=True)
    ]
    return Translation(
        trace.interface._replace(outputs=outputs),
        graph,
        [(code, [places[node] for node in recipe.sources]) for code, recipe, _ in parts],
        "" if found.regions else next(iter(found.kept.values()), ""),
    )


class Step(NamedTuple):
    node: Node
    function: Callable[..., Any]
    # The values that no later step reads.
    spent: list[Node]


def steps_of(graph: torch.fx.Graph, run_region: Callable[..., Any]) -> list[Step]:
    steps, read = [], set(graph.output_node().all_input_nodes)
    function: Callable[..., Any]
    for node in reversed(graph.nodes):
        if node.op == "get_attr":
            function = partial(attrgetter(node.target), graph.owning_module)
        elif node.op == "call_method":
            function = getattr(torch.Tensor, node.target)
        elif node.op == "call_function":
            function = run_region if node.target is REGION else node.target
        else:
            continue
        steps.append(Step(node, function, [source for source in node.all_input_nodes if source not in read]))
        read.update(node.all_input_nodes)
    return steps[::-1]


class SoleRegion(NamedTuple):
    """It lies alone between a program's first tensor and its first result."""

    spec: Spec
    key: str
    # The places of those two among its inputs and outputs.
    input: int
    output: int


class Stopped(Exception):
    """A program has come to a region, whose inputs it has."""


class Program:
    """Its regions start to compile at once. Unlike a graph's own code, it holds no argument longer than it must."""

    def __init__(
        self, translation: Translation, pool_on: Callable[[torch.device], Pool], rest: str, options: Mapping[str, Any]
    ) -> None:
        interface, graph, regions, _ = translation
        self._regions = []
        for code, places in regions:
            runner, pool = Runner(code, options), pool_on(code.device)
            sources = [interface.weights[place] for place in places]
            self._regions.append((runner, partial(pool.pipeline, pool.add(runner.spec, code.recipe, sources)), sources))
        self._pools = {code.device: pool_on(code.device) for code, _ in regions}
        self._derived: dict[Hashable, int] = {}
        self._stop: str | None = None
        given = graph.find_nodes(op="placeholder")
        self._weights = [(node, source) for node, source in zip(given, interface.weights, strict=False) if node.users]
        self._given, self._arguments = given, given[len(interface.weights) :]
        self._steps, self._results = steps_of(graph, self._run_region), graph.output_node().args[0]
        self._tensor_count = len(interface.shapes)
        self._tensors: Tensors = ()
        self._compiled = None if rest == "eager" else self._compile_rest(graph.owning_module, rest)

    def __call__(self, tensors: Tensors, arguments: list[Any]) -> Sequence[Any]:
        """`tensors` are the module's. It empties `arguments`, which are the graph's without the weights."""
        # A dry run has real weights.
        with _disable_current_modes() if type(arguments[0]) is FakeTensor else nullcontext():
            for pool in self._pools.values():
                pool.refresh(tensors)
        values = {node: resolve(source, tensors) for node, source in self._weights}
        values.update(zip(self._arguments, arguments, strict=True))
        arguments.clear()
        self._tensors = tensors
        try:
            return self._compiled(*map(values.get, self._given)) if self._compiled else self._interpret(values)
        finally:
            self._tensors = ()

    def sole_region(self) -> SoleRegion | None:
        node = without_restrides(self._results[0])
        if node.target is not getitem or node.args[0].target is not REGION:
            return None
        (key, tensors, *_), first = node.args[0].args, self._arguments[0]
        sized = {first, *self._arguments[self._tensor_count :]}
        for step in self._steps:
            sized.update([] if sized.isdisjoint(step.node.all_input_nodes) else [step.node])
        if sized.intersection(tensors) != {first}:
            return None
        return SoleRegion(self._regions[int(key)][0].spec, key, tensors.index(first), node.args[1])

    def inputs_of(self, region: SoleRegion, call: Callable[[], object]) -> Sequence[torch.Tensor]:
        """Runs a call of this program up to there."""
        self._stop = region.key
        try:
            call()
        except Stopped as stopped:
            return stopped.args
        finally:
            self._stop = None
        raise AssertionError("the call is another program's")

    def compile_like(self, region: SoleRegion, spec: Spec, name: Hashable) -> Pipeline:
        """Another spec with the region's weights, once for each name. The program's next call binds it."""
        runner, _, sources = self._regions[int(region.key)]
        pool = self._pools[runner.code.device]
        if name not in self._derived:
            self._derived[name] = pool.add(spec, runner.code.recipe, sources)
        return pool.pipeline(self._derived[name])

    def _interpret(self, values: dict[Node, Any]) -> Sequence[Any]:
        for node, function, spent in self._steps:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node.target is REGION:
                args = args[0], list(args[1]), *args[2:]
            for source in spent:
                del values[source]
            values[node] = function(*args, **kwargs)
        return map_arg(self._results, values.__getitem__)

    def _run_region(self, key: str, tensors: list[Any], _: object, sizes: Sequence[int]) -> list[torch.Tensor]:
        runner, find_pipeline, sources = self._regions[int(key)]
        if key == self._stop:
            raise Stopped(*runner.inputs_among(tensors))
        return runner.run(find_pipeline, tensors, (resolve(source, self._tensors) for source in sources), sizes)

    def _compile_rest(self, module: GraphModule, rest: str) -> Callable[..., Sequence[Any]]:
        def run_region(key: str, tensors: Tensors, *others: Any) -> list[torch.Tensor]:
            return self._run_region(key, list(tensors), *others)

        # Its results have the sizes of another trace than Dynamo's.
        call_regions_by(module, torch.compiler.disable(run_region))
        return torch.compile(module.forward, backend=rest)
