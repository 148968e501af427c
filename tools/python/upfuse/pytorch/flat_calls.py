"""A call with any arguments as one from tensors to tensors.

A list or dict among the arguments may be state that the call changes, as a video VAE's cache of frames is. Its new
entries are results too, and are written into the caller's own.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from upfuse.pytorch.graphs import Unsupported
from upfuse.pytorch.holders import PLAIN_VALUES
from upfuse.pytorch.snapshot import exactly, is_plain
from upfuse.pytorch.translator import MULTIPLYING

# Stands for a leaf that a graph takes or gives. No call has it, and its repr is the same in every process.
TRACED = ...
MOST_SMALL_CALLS = 200
VALUE_READS = {"tolist", "numpy", "item", "data_ptr", "__array__", "__bool__", "__float__", "__index__", "__int__"}

# A layer, the name of one of its methods, and what a trace is to call in its place.
StandIn = tuple[torch.nn.Module, str, Callable[..., Any]]


@contextmanager
def standing_in(stand_ins: Sequence[StandIn]) -> Iterator[None]:
    for layer, name, function in stand_ins:
        vars(layer)[name] = function
    try:
        yield
    finally:
        for layer, name, _ in stand_ins:
            del vars(layer)[name]


class Outline(NamedTuple):
    """Nested values without their tensors."""

    tree: TreeSpec
    leaves: tuple[Any, ...]

    def filled(self, values: Iterator[Any]) -> Any:
        return tree_unflatten([next(values) if leaf is TRACED else leaf for leaf in self.leaves], self.tree)


def taken_apart(value: Any, is_traced: Callable[[Any], bool]) -> tuple[Outline, list[Any]]:
    leaves, tree = tree_flatten(value)
    others = tuple(TRACED if is_traced(leaf) else leaf for leaf in leaves)
    for leaf in leaves:
        if not (is_traced(leaf) or leaf is None or isinstance(leaf, PLAIN_VALUES)):
            raise Unsupported(f"it takes or returns a {type(leaf).__name__}")
    return Outline(tree, others), [leaf for leaf, other in zip(leaves, others, strict=True) if other is TRACED]


def containers_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    return [value for value in (*args, *kwargs.values()) if isinstance(value, list | dict)]


class FlatCall:
    def __init__(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        is_tensor: Callable[[Any], bool] = is_plain,
        has_closed_state: bool = False,
    ) -> None:
        """With `has_closed_state`, each entry that it replaces in a container is what earlier calls have put there.

        Only later calls read those entries, or any result but its first.
        """
        self.has_closed_state = has_closed_state
        self.outline, self.tensors = taken_apart((args, kwargs), is_tensor)
        self.containers = containers_in(args, kwargs)
        if len(set(map(id, self.containers))) < len(self.containers):
            raise Unsupported("it is given one list twice")

    def signature(self) -> Hashable:
        return str(self.outline.tree), tuple(map(exactly, self.outline.leaves)), self.has_closed_state


class Results(NamedTuple):
    """What a traced call gives: first its own result, then the new entries of the containers that it changes."""

    returned: Outline
    # By the index among the call's containers.
    changed: dict[int, Outline]
    # For each of the call's tensors that is closed state, the index of the result that takes its place.
    successors: dict[int, int]

    @contextmanager
    def lending(self, call: FlatCall) -> Iterator[None]:
        """Takes the old state from its containers, so that the new can have its memory. A failure returns the rest."""
        lent = [
            (container, key, weakref.ref(container[key]))
            for container in (call.containers[index] for index in self.changed)
            for key in (range(len(container)) if isinstance(container, list) else container)
            if isinstance(container[key], torch.Tensor)
        ]
        for container, key, _ in lent:
            container[key] = None
        try:
            yield
        except BaseException:
            for container, key, tensor in lent:
                container[key] = tensor()
            raise

    def deliver(self, call: FlatCall, values: Sequence[Any]) -> Any:
        rest = iter(values)
        result = self.returned.filled(rest)
        for index, outline in self.changed.items():
            container = call.containers[index]
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(outline.filled(rest))
        return result


class TraceLimits(TorchFunctionMode):
    """A trace would keep what it has read from a real tensor, and take minutes to unroll a loop over pixels."""

    def __init__(self) -> None:
        super().__init__()
        self._small_calls = 0

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in VALUE_READS and not isinstance(args[0], FakeTensor):
            raise Unsupported("it reads a tensor's values in Python")
        # torch.export would fail too, but only after it has printed its graph.
        if name == "__bool__" and args[0].constant is None and args[0].item_memo is None:
            raise Unsupported("it has a branch that depends on data")
        self._small_calls = 0 if name in MULTIPLYING else self._small_calls + (name != "__get__")
        if self._small_calls > MOST_SMALL_CALLS:
            raise Unsupported(f"it has a long loop: {MOST_SMALL_CALLS} calls without a convolution or a linear layer")
        return function(*args, **(kwargs or {}))


def is_result(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | torch.SymInt)


def has_inner_containers(container: Any) -> bool:
    entries = tuple(container.values() if isinstance(container, dict) else container)
    leaves = tree_leaves(entries, is_leaf=lambda entry: isinstance(entry, list | dict))
    return any(isinstance(leaf, list | dict) for leaf in leaves)


def flat_run(
    method: Callable[..., Any], outline: Outline, tensors: Sequence[torch.Tensor]
) -> tuple[Results, list[Any]]:
    args, kwargs = outline.filled(iter(tensors))
    containers = containers_in(args, kwargs)
    before = list(map(tree_flatten, containers))
    were_nested = list(map(has_inner_containers, containers))
    returned, values = taken_apart(method(*args, **kwargs), is_result)
    results = Results(returned, {}, {})
    for index, (container, (old, old_tree)) in enumerate(zip(containers, before, strict=True)):
        new, new_tree = tree_flatten(container)
        if new_tree != old_tree or list(map(id, new)) != list(map(id, old)):
            if were_nested[index]:
                raise Unsupported("it changes an argument that has lists within it")
            results.changed[index], entries = taken_apart(container, is_result)
            entry_places = [place for place, leaf in enumerate(new) if is_result(leaf)]
            for result, place in enumerate(entry_places if new_tree == old_tree else (), len(values)):
                if isinstance(old[place], torch.Tensor):
                    results.successors[list(map(id, tensors)).index(id(old[place]))] = result
            values += entries
    return results, values


class FlatModule(torch.nn.Module):
    """What torch.export is given. `note` gets the form of each call's results."""

    def __init__(
        self, module: torch.nn.Module, method: Callable[..., Any], outline: Outline, note: Callable[[Results], None]
    ) -> None:
        super().__init__()
        self.module, self.method, self._outline, self._note = module, method, outline, note

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        if not torch.compiler.is_exporting():
            return flat_run(self.method, self._outline, tensors)[1]
        with TraceLimits():
            results, values = flat_run(self.method, self._outline, tensors)
        self._note(results)
        return values
