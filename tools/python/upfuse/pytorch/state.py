"""Finds the state that a module's forward changes. A spec would freeze it at its first value."""

import copy
import inspect
import logging
import types
from collections import deque
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from torch.fx import Node
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from upfuse.pytorch.graphs import example, op_name, updates_statistics, written_by

PLAIN_VALUES = int | float | str | bytes | torch.dtype | torch.device
NOT_STATE = torch.Tensor | type | types.ModuleType | types.FunctionType | logging.Logger
MISSING = object()


def is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(is_same, old, new))
    return isinstance(old, PLAIN_VALUES) and old == new


def recomputed_weights(module: torch.nn.Module) -> set[str]:
    """These hooks assign a weight before each call, and never read the old one."""
    hooks = module._forward_pre_hooks.values()
    normed = {hook.name for hook in hooks if isinstance(hook, WeightNorm | SpectralNorm)}
    return normed | {hook._tensor_name for hook in hooks if isinstance(hook, BasePruningMethod)}


class Slots(MutableMapping[str, Any]):
    """What vars() would give for an object with __slots__."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._names = [name for name, _ in inspect.getmembers(type(owner), inspect.ismemberdescriptor)]

    def __getitem__(self, name: str) -> Any:
        if not hasattr(self._owner, name):
            raise KeyError(name)
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names if name in self)

    def __len__(self) -> int:
        return sum(name in self for name in self._names)


class Holder:
    """A mapping, list, deque, set or NumPy array, with what it held at first."""

    def __init__(self, path: str, container: Any, has_attributes: bool = False) -> None:
        self._path, self._container, self._has_attributes = path, container, has_attributes
        self._before = dict(container) if isinstance(container, Mapping) else copy.copy(container)

    def _path_of(self, key: Any) -> str:
        return f"{self._path}.{key}".removeprefix(".") if self._has_attributes else f"{self._path}[{key!r}]"

    def contents(self) -> list[tuple[str, Any]]:
        if isinstance(self._before, dict):
            return [(self._path_of(key), value) for key, value in self._before.items()]
        is_sequence = isinstance(self._before, list | deque)
        return [(self._path_of(index), value) for index, value in enumerate(self._before)] if is_sequence else []

    def changes(self) -> list[str]:
        old, new = self._before, self._container
        if isinstance(old, dict):
            keys = [key for key in {**old, **new} if not is_same(old.get(key, MISSING), new.get(key, MISSING))]
            return [self._path_of(key) for key in keys]
        if isinstance(old, numpy.ndarray):
            return [] if old.tobytes() == new.tobytes() else [self._path]
        return [] if (old == new if isinstance(old, set) else is_same(tuple(old), tuple(new))) else [self._path]

    def restore(self) -> None:
        if isinstance(self._container, numpy.ndarray):
            self._container[...] = self._before
            return
        self._container.clear()
        if isinstance(self._container, list | deque):
            self._container.extend(self._before)
        else:
            self._container.update(self._before)


def holders_in(module: torch.nn.Module) -> list[Holder]:
    """Every container that the module's attributes lead to."""
    holders, seen = [], set()
    pending: deque[tuple[str, Any]] = deque(module.named_modules())
    while pending:
        path, value = pending.popleft()
        if id(value) in seen or isinstance(value, NOT_STATE):
            continue
        seen.add(id(value))
        found = []
        if isinstance(value, torch.nn.Module):
            members = (value._parameters, value._buffers, value._modules)
            seen.update(map(id, members))
            found += [Holder(path, member, has_attributes=True) for member in members]
        if isinstance(value, dict | list | deque | set | numpy.ndarray):
            found.append(Holder(path, value))
        elif isinstance(value, tuple):
            pending += [(f"{path}[{index}]", entry) for index, entry in enumerate(value)]
        elif isinstance(getattr(value, "__dict__", None), dict):
            found.append(Holder(path, vars(value), has_attributes=True))
        if getattr(type(value), "__slots__", None):
            found.append(Holder(path, Slots(value), has_attributes=True))
        holders += found
        pending += [entry for holder in found for entry in holder.contents()]
    return holders


@contextmanager
def undoing_assignments(module: torch.nn.Module, changed: list[str]) -> Iterator[None]:
    """After each call of the module, puts its attributes back, and adds the names of those that differed to `changed`.

    It takes hooks, since torch.export itself swaps attributes before and after the call.
    """
    calls: list[list[Holder]] = []
    harmless = {
        f"{path}.{name}".removeprefix(".")
        for path, layer in module.named_modules()
        for name in recomputed_weights(layer)
    }

    def undo(*_: Any) -> None:
        for holder in calls.pop():
            if names := holder.changes():
                changed.extend(name for name in names if name not in harmless)
                holder.restore()

    with (
        module.register_forward_pre_hook(lambda *_: calls.append(holders_in(module)), prepend=True),
        module.register_forward_hook(undo, always_call=True),
    ):
        yield


@contextmanager
def undoing_writes(module: torch.nn.Module) -> Iterator[None]:
    """torch.export really writes to tensors that are neither parameters nor buffers."""
    values = (value for layer in module.modules() for value in vars(layer).values())
    tensors = [value for value in values if isinstance(value, torch.Tensor) and not value.is_inference()]
    before = [(tensor, tensor._version, tensor.detach().clone()) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, version, copied in before:
            if tensor._version != version:
                tensor.detach().copy_(copied)


def viewed_by(node: Node) -> Node:
    """The node whose memory this one's result may share."""
    while True:
        schema = getattr(node.target, "_schema", None)
        is_view = op_name(node) == "getitem" or (schema and schema.returns and schema.returns[0].alias_info)
        if not is_view or not node.all_input_nodes:
            return node
        node = node.all_input_nodes[0]


def is_counter(call: Node) -> bool:
    """As batch norm counts its batches in training."""
    if op_name(call) != "add" or call.users or len(call.all_input_nodes) != 1:
        return False
    return len(call.all_input_nodes[0].users) == 1 and not example(call).is_floating_point()


def is_bookkeeping(call: Node, state: Node) -> bool:
    """Whether nothing but the write itself reads the tensor, as with a batch norm's statistics in training."""
    if updates_statistics(call):
        return all(updates_statistics(user) and state not in user.args[:3] for user in state.users)
    return is_counter(call) and call.args[0] is state


def written_state(nodes: list[Node], names: Mapping[Node, str], attributes: Collection[str]) -> list[str]:
    """The names of the module's tensors that these nodes write to. A trace need not show reads of `attributes`."""
    calls = [node for node in nodes if hasattr(node.target, "_schema")]
    writes = [(call, viewed_by(target)) for call in calls for target in written_by(call)]
    return [
        names[state]
        for call, state in writes
        if state in names and (names[state] in attributes or not is_bookkeeping(call, state))
    ]
