"""Keeps a pipeline's weights equal to the module's tensors that they follow from."""

import logging
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch

from upfuse._core import WeightWatch
from upfuse.libraries import Torch
from upfuse.pipeline import Pipeline
from upfuse.pytorch.constants import WeightRecipe

Tensors = Sequence[torch.Tensor]

log = logging.getLogger("upfuse")


def versions_of(tensors: Tensors) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Bytes are compared, since NaN differs from itself."""
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


def range_of(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), (last + 1) * tensor.itemsize if tensor.numel() else 0


@contextmanager
def allocating_for(owner: object, device: torch.device) -> Iterator[None]:
    """As in a graph that PyTorch captures itself, this thread's new tensors keep their memory while `owner` lives."""
    if torch.cuda.get_allocator_backend() != "native":
        raise RuntimeError("only PyTorch's own allocator can keep memory for a graph")
    pool = torch.cuda.graph_pool_handle()
    torch._C._cuda_beginAllocateCurrentThreadToPool(device.index, pool)
    weakref.finalize(owner, torch._C._cuda_releasePool, device.index, pool).atexit = False
    try:
        yield
    finally:
        torch._C._cuda_endAllocateToPool(device.index, pool)


class Binding:
    """Binds the pipeline. With `compares`, it also sees the writes that PyTorch does not count."""

    def __init__(self, pipeline: Pipeline, recipe: WeightRecipe, sources: Tensors, compares: bool) -> None:
        self.pipeline = pipeline
        self._storages = [weakref.ref(tensor.untyped_storage()) for tensor in sources]
        self._versions = versions_of(sources)
        weights = recipe(sources)
        pipeline.bind(weights)
        self._watch = self._watch_on_gpu(recipe, sources, weights) if compares else None
        self._copies = [bytes_of(tensor).clone() for tensor in sources] if compares and not self._watch else None

    def is_orphaned(self) -> bool:
        """Whether one of the tensors is gone, so that another may have its address."""
        return any(storage() is None for storage in self._storages)

    def refresh(self, sources: Tensors, like: torch.Tensor) -> bool:
        """Whether a run that is queued next on the device of `like` has these weights. If not, bind anew."""
        if self._versions != versions_of(sources) or self.is_orphaned():
            return False
        if self._watch:
            self._watch.refresh(torch.cuda.current_stream(like.device).cuda_stream)
        if self._copies is None or (like.is_cuda and torch.cuda.is_current_stream_capturing()):
            return True
        return all(map(torch.equal, map(bytes_of, sources), self._copies))

    def _watch_on_gpu(
        self, recipe: WeightRecipe, sources: Tensors, weights: Mapping[str, torch.Tensor]
    ) -> WeightWatch | None:
        if {Torch(torch).gpu_of(tensor) for tensor in sources} != {self.pipeline.gpu} or self.pipeline.gpu is None:
            return None
        like = sources[0]

        def dense(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
            return {name: Torch(torch).dense_beside(tensor, like) for name, tensor in tensors.items()}

        def compute(stream: int) -> dict[str, torch.Tensor]:
            with allocating_for(self, like.device), torch.cuda.stream(torch.cuda.ExternalStream(stream, like.device)):
                return dense(recipe(sources, like.device))

        given = dense(weights)
        memory = {tensor.untyped_storage().data_ptr() for tensor in sources}
        are_views = all(tensor.untyped_storage().data_ptr() in memory for tensor in given.values())
        try:
            return self.pipeline.watch(list(map(range_of, sources)), (lambda _: given) if are_views else compute)
        except RuntimeError as reason:
            log.info("each call waits for the GPU, which cannot watch these weights alone: %s", reason)
            return None
