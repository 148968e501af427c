"""Finds out how much memory some work takes, by doing it on fake tensors."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# PyTorch's allocator for GPUs rounds to blocks, and leaves so much of a large one with the tensor that it is split for.
BLOCK, LARGEST_REMAINDER = 512, 1 << 20
# Gaps open between the tensors that it places in one segment. In most decodes they take less than this allows.
WITH_GAPS = 1.15


class OverBudget(Exception):
    """Ends a dry run, before a trace would need real tensors of its sizes."""


class Meter(TorchDispatchMode):
    """The most bytes that the tensors which ops have made held at once, on a GPU with the gaps between them."""

    def __init__(self, limit: float, device: torch.device) -> None:
        super().__init__()
        self.peak, self._limit, self._scale = 0, limit, WITH_GAPS if device.type == "cuda" else 1
        self._live: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if made := [x for x in tree_leaves(result) if isinstance(x, FakeTensor)]:
            given = {x.untyped_storage() for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
            storages = {x.untyped_storage(): x.device for x in made if x.untyped_storage() not in given}
            self._live.update((storage, room_for(storage.nbytes(), device)) for storage, device in storages.items())
            self.peak = max(self.peak, math.ceil(self._scale * sum(self._live.values())))
            if self.peak > self._limit:
                raise OverBudget
        return result


def room_for(size: int, device: torch.device) -> int:
    return -(-size // BLOCK) * BLOCK + LARGEST_REMAINDER * (device.type == "cuda" and size > LARGEST_REMAINDER)


def most_bytes_in(room: float, device: torch.device) -> int:
    """Of one tensor, for which `room_for` gives no more."""
    size = int(room // BLOCK) * BLOCK
    return max(size - LARGEST_REMAINDER, min(size, LARGEST_REMAINDER)) if device.type == "cuda" else size


@contextmanager
def setting_aside(room: int, device: torch.device) -> Iterator[None]:
    """Leaves one free segment in a GPU's allocator, for the tensors that are made afterwards.

    With a segment for each, lasting ones would come to lie in those of large ones, which would then need others.
    """
    held = []
    if device.type == "cuda":
        # The room may still be there in parts.
        with suppress(torch.OutOfMemoryError):
            held.append(torch.empty(most_bytes_in(room, device), dtype=torch.uint8, device=device))
    yield


@contextmanager
def dry_run(tensors: Sequence[torch.Tensor], limit: float) -> Iterator[tuple[Meter, list[torch.Tensor]]]:
    """Gives fakes of the tensors, which do not count."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device) for x in tensors]
        try:
            with Meter(limit, tensors[0].device) as meter:
                yield meter, fakes
        finally:
            torch.clear_autocast_cache()  # It may have fakes of weights.
