"""Notices when the tensors that a pipeline's weights came from have changed."""

import weakref
from collections.abc import Callable, Sequence

import torch
from torch._utils import _flatten_dense_tensors

# Bits are compared, since NaN differs from itself.
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def versions_of(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def bits_of(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """One flat tensor for each dtype and device, so that a comparison takes few kernels."""
    groups: dict[object, list[torch.Tensor]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.dtype, tensor.device), []).append(tensor)
    with torch.no_grad():
        flat = [_flatten_dense_tensors(group) for group in groups.values()]
        return [values.view(INTEGERS.get(values.itemsize, torch.int64)) for values in flat]


class Snapshot:
    def __init__(self, tensors: Sequence[torch.Tensor], keeps_values: bool) -> None:
        self._storages = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
        self._versions = versions_of(tensors)
        self._bits = [bits.clone() for bits in bits_of(tensors)] if keeps_values else []

    def is_orphaned(self) -> bool:
        """Whether one of the tensors is gone, so that another may have its address."""
        return any(storage() is None for storage in self._storages)

    def has_versions_of(self, tensors: Sequence[torch.Tensor]) -> bool:
        return self._versions == versions_of(tensors) and not self.is_orphaned()

    def start_comparison(self, tensors: Sequence[torch.Tensor]) -> Callable[[], bool]:
        """Returns a function that waits and tells whether a value differs. Queue other work before calling it."""
        pairs = zip(bits_of(tensors), self._bits, strict=True)
        flags = [(now != before).any().to("cpu", non_blocking=True) for now, before in pairs]
        devices = {bits.device for bits in self._bits if bits.is_cuda}
        events = [torch.cuda.current_stream(device).record_event() for device in devices]

        def differs() -> bool:
            for event in events:
                event.synchronize()
            return any(flags)

        return differs
