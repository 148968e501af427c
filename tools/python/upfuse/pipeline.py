"""A compiled spec that is called like a function."""

import abc
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from upfuse import _core
from upfuse._core import Bundle, Error, Spec
from upfuse.arrays import Results, listed, one_or_all, require_one_library
from upfuse.libraries import Array, dense_strides, library_of, to_host

Shape = tuple[int, ...]

HOST = -1
MAX_REMEMBERED_SHAPES = 1024
# Allocating them late costs the host a few microseconds, which smaller runs would notice.
FEWEST_LATE_ELEMENTS = 1 << 19
# An exchange launches each kernel by itself, and so is for runs with much to save.
FEWEST_EXCHANGED_ELEMENTS = 1 << 24


class Call(NamedTuple):
    """All that follows from the inputs' shapes."""

    signature: _core.Signature
    output_geometry: list[tuple[Shape, Shape, str]]
    workspace_bytes: int
    # Of the workspace, what is given back before the outputs are allocated; 0 for small outputs.
    early_bytes: int
    # Whether its outputs gain from taking the place of its inputs one by one.
    pays_to_exchange: bool


def device_index(device: object) -> int:
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if not match:
        raise Error(f"device must be 'cpu', 'cuda' or 'cuda:N', not '{device}'")
    return HOST if match[0] == "cpu" else int(match[1] or 0)


class Bound(abc.ABC):
    """What weights are bound to."""

    _device: int
    # None on the CPU.
    _bound: _core.Pipeline | _core.PipelineGroup | None

    @abc.abstractmethod
    def _weight_names(self) -> list[str]: ...

    @abc.abstractmethod
    def _bind_on_host(self, weights: Mapping[str, Array]) -> None: ...

    @property
    def gpu(self) -> int | None:
        return None if self._device == HOST else self._device

    def bind(self, weights: Mapping[str, Array]) -> None:
        """Copies the weights that the spec names, from any device and dtype. It waits, unless torch captures."""
        wanted = {name: weights[name] for name in self._weight_names() if name in weights}
        for name, array in wanted.items():
            if "complex" in str(getattr(array, "dtype", "")):
                raise Error(f"weight '{name}' is complex")
        resident = next((array for array in wanted.values() if library_of(array).gpu_of(array) == self._device), None)
        if not self._bound:
            self._bind_on_host({name: to_host(array) for name, array in wanted.items()})
        elif resident is None:
            self._bound.bind({name: to_host(array) for name, array in wanted.items()})
        else:
            library = library_of(resident)
            dense = {name: library.dense_beside(array, resident) for name, array in wanted.items()}
            # Runs on any stream may still read the old weights.
            if not library.is_capturing():
                _core.wait_for_device(self._device)
            arrays = {name: library.dlpack(array) for name, array in dense.items()}
            self._bound.bind_on_device(arrays, library.current_stream(resident))

    def watch(
        self, sources: Sequence[tuple[int, int]], weights: Callable[[int], Mapping[str, Array]]
    ) -> _core.WeightWatch:
        """As WeightWatch in C++. A source is an address and a count of bytes; a weight is dense, and on the GPU."""
        if not self._bound:
            raise Error("only a GPU can watch weights")

        def capsules(stream: int) -> dict[str, object]:
            return {name: library_of(array).dlpack(array) for name, array in weights(stream).items()}

        return _core.WeightWatch(self._bound, sources, capsules)


class Pipeline(Bound):
    """A spec compiled for a GPU, or a bundle loaded on one. With device="cpu", the slow CPU reference runs."""

    def __init__(
        self,
        source: Spec | Bundle,
        weights: Mapping[str, Array] | None = None,
        *,
        device: object = "cuda",
        backend: str = "auto",
        schedule: str = "",
        rewrites: bool = True,
        tune: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> None:
        self.spec = source.spec if isinstance(source, Bundle) else source
        self._source = source
        self._device = device_index(device)
        self._options = _core.Options(backend, schedule, rewrites, tune, self._device, progress)
        self._compiled = self._bound = None if self._device == HOST else self._compile()
        self._host_weights = _core.HostWeights()
        self._batchers: dict[str, _core.Batcher] = {}
        self._calls: dict[tuple[Shape, ...], Call] = {}
        if weights is not None:
            self.bind(weights)

    @property
    def device_index(self) -> int:
        """-1 for the CPU."""
        return self._device

    def runner(self) -> _core.Runner:
        """What streams and tiles run on."""
        return _core.Runner(self._compiled) if self._compiled else _core.Runner(self.spec, self._host_weights)

    def plan(self) -> str:
        """What was fused, and why fusion stopped. On the CPU, the plan for a typical sm_90 card."""
        if isinstance(self._source, Bundle):
            return self._source.plan()
        return self._compiled.plan() if self._compiled else _core.typical_plan(self.spec, self._options)

    def __call__(
        self,
        *inputs: Array,
        out: Array | Sequence[Array] | None = None,
        lengths: Mapping[str, Sequence[int]] | None = None,
    ) -> Results:
        """Queues a run on the current stream of the inputs' library. Returns the output, or a tuple of several.

        `lengths` gives each sample's own length along one dim. Its outputs are then as if it ran alone, and zeros.
        """
        given = listed(out)
        require_one_library((*inputs, *given))
        shapes = tuple(tuple(array.shape) for array in inputs)
        call = self._calls.get(shapes) or self._prepare(shapes)
        first, library = inputs[0], library_of(inputs[0])
        if self._compiled and call.early_bytes and not given and lengths is None:
            return one_or_all(self._run_with_late_outputs(self._compiled, call, inputs))
        outputs = given or [library.empty(*geometry, first) for geometry in call.output_geometry]
        sources, targets = [library.dlpack(array) for array in inputs], [library.dlpack(array) for array in outputs]
        if lengths is not None:
            batcher, own_lengths = self._batcher_for(lengths)
            batcher.run(call.signature, sources, targets, library.current_stream(first), own_lengths)
        elif self._compiled:
            # The library's allocator reuses this memory only in stream order, so it may be dropped at once.
            workspace = self._workspace(call.workspace_bytes, first)
            self._compiled.run(call.signature, sources, targets, workspace, library.current_stream(first))
        else:
            call.signature.check(sources, targets)
            self._run_reference(inputs, outputs)
        library.mark_written(given)
        return one_or_all(outputs)

    def run_releasing(self, inputs: Sequence[Array], release: Callable[[int], None]) -> Results:
        """As a call. `release` may get the index of an input that is done with, so that an output takes its memory."""
        shapes = tuple(tuple(array.shape) for array in inputs)
        call = self._calls.get(shapes) or self._prepare(shapes)
        if not (self._compiled and call.pays_to_exchange):
            return self(*inputs)
        library, outputs = library_of(inputs[0]), [None] * len(call.output_geometry)
        like = library.workspace(0, inputs[0])

        def allocate(index: int) -> object:
            outputs[index] = library.empty(*call.output_geometry[index], like)
            return library.dlpack(outputs[index])

        self._compiled.run_with_exchange(
            call.signature,
            lambda: [library.dlpack(array) for array in inputs],
            allocate,
            release,
            self._workspace(call.workspace_bytes, like),
            library.current_stream(like),
        )
        return one_or_all(outputs)

    def dry_run(self, inputs: Sequence[Array], release: Callable[[int], None]) -> Results:
        """Allocates at least what `run_releasing` would hold at any time, and runs nothing."""
        shapes = tuple(tuple(array.shape) for array in inputs)
        call, library = self._calls.get(shapes) or self._prepare(shapes), library_of(inputs[0])
        workspace = library.workspace(call.workspace_bytes, inputs[0])
        releases: list[int] = []
        allocations = [0] * len(call.output_geometry)
        if self._compiled and call.pays_to_exchange:
            releases, allocations = self._compiled.exchange_steps(self.spec.dims_of(shapes))
        outputs = [None] * len(allocations)
        for step in sorted({*releases, *allocations}):
            for index in (index for index, own in enumerate(allocations) if own == step):
                outputs[index] = library.empty(*call.output_geometry[index], workspace)
            for index in (index for index, own in enumerate(releases) if own == step):
                release(index)
        return one_or_all(outputs)

    def _compile(self) -> _core.Pipeline:
        return _core.Pipeline(self._source, self._options)

    def _weight_names(self) -> list[str]:
        return [info.name for info in self.spec.weights()]

    def _bind_on_host(self, weights: Mapping[str, Array]) -> None:
        self._host_weights.bind(weights)

    def _run_with_late_outputs(self, compiled: _core.Pipeline, call: Call, inputs: Sequence[Array]) -> list[Array]:
        first, library = inputs[0], library_of(inputs[0])
        outputs: list[Array] = []

        def allocate_outputs() -> list[object]:
            outputs.extend(library.empty(*geometry, first) for geometry in call.output_geometry)
            return [library.dlpack(array) for array in outputs]

        compiled.run_with_late_outputs(
            call.signature,
            [library.dlpack(array) for array in inputs],
            lambda: self._workspace(call.early_bytes, first),
            allocate_outputs,
            self._workspace(call.workspace_bytes - call.early_bytes, first),
            library.current_stream(first),
        )
        return outputs

    def _batcher_for(self, lengths: Mapping[str, Sequence[int]]) -> tuple[_core.Batcher, list[int]]:
        if not isinstance(lengths, Mapping) or len(lengths) != 1:
            raise Error("lengths must name one dim, as in {'length': [30, 50]}")
        ((dim, sizes),) = lengths.items()
        if dim not in self._batchers:
            self._batchers[dim] = _core.Batcher(self.runner(), dim)
        return self._batchers[dim], [operator.index(size) for size in sizes]

    @staticmethod
    def _workspace(size: int, like: Array) -> object:
        library = library_of(like)
        try:
            return library.dlpack(library.workspace(size, like)) if size else None
        except (MemoryError, RuntimeError) as error:
            # It keeps its type, by which callers catch it.
            error.__notes__ = ["upfuse.Tiler runs a large input in pieces, within a budget of memory"]
            raise

    def _prepare(self, shapes: tuple[Shape, ...]) -> Call:
        names = [info.name for info in self.spec.inputs()]
        if len(shapes) != len(names):
            raise Error(f"the pipeline's inputs are {names}, but it was given {len(shapes)}")
        dims = self.spec.dims_of(shapes)
        outputs = self.spec.outputs(dims)
        is_large = sum(math.prod(info.shape) for info in outputs) >= FEWEST_LATE_ELEMENTS
        # Apart from the largest of each, which mostly cannot be exchanged.
        sides = (sorted(map(math.prod, side))[:-1] for side in (shapes, [info.shape for info in outputs]))
        call = Call(
            _core.Signature(self.spec, dims, self._device),
            [(info.shape, dense_strides(info.shape, info.layout), info.dtype) for info in outputs],
            self._compiled.workspace_bytes(dims) if self._compiled else 0,
            self._compiled.early_workspace_bytes(dims) if self._compiled and is_large else 0,
            min(map(sum, sides)) >= FEWEST_EXCHANGED_ELEMENTS,
        )
        if len(self._calls) >= MAX_REMEMBERED_SHAPES:
            self._calls.clear()
        self._calls[shapes] = call
        return call

    def _run_reference(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        named = {info.name: to_host(array) for info, array in zip(self.spec.inputs(), inputs, strict=True)}
        results = self._host_weights.run(self.spec, named)
        for info, array in zip(self.spec.outputs(), outputs, strict=True):
            library_of(array).assign(array, results[info.name])
