"""What upfuse needs from each array library. A library is imported only by the program that passes its arrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy

from upfuse._core import Error

Array = Any


def dense_strides(shape: Sequence[int], layout: str) -> tuple[int, ...]:
    """In elements."""
    axes = list(range(len(shape)))
    if layout == "channels_last" and len(shape) > 2:
        axes.append(axes.pop(1))
    strides, stride = [0] * len(shape), 1
    for axis in reversed(axes):
        strides[axis] = stride
        stride = stride * shape[axis]
    return tuple(strides)


def inverse_of(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


class NumPy:
    def __init__(self, module: Any) -> None:
        self.module = module

    def empty(self, shape: Sequence[int], strides: Sequence[int], dtype: str, like: Array) -> Array:
        if dtype == "bfloat16" and str(like.dtype) != dtype:
            raise Error(f"{self.module.__name__} has no bfloat16, which is the dtype of an output; use torch")
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        array = self.module.empty([shape[axis] for axis in order], dtype)
        return array.transpose(inverse_of(order))

    def dlpack(self, array: Array) -> object:
        """The array as the extension takes it, with no copy and no wait."""
        return array

    def in_layout(self, array: Array, layout: str) -> Array:
        """Itself if it is dense in that layout, or else a copy."""
        strides = dense_strides(array.shape, layout)
        pairs = zip(array.shape, strides, self.strides_of(array), strict=True)
        if all(size == 1 or wanted == own for size, wanted, own in pairs):
            return array
        dense = self.empty(array.shape, strides, str(array.dtype).removeprefix("torch."), array)
        dense[...] = array
        return dense

    def strides_of(self, array: Array) -> Sequence[float]:
        """In elements."""
        return [stride / array.itemsize for stride in array.strides]

    def to_host(self, array: Array) -> Array:
        return array

    def assign(self, array: Array, values: Array) -> None:
        array[...] = values

    def workspace(self, size: int, like: Array) -> Array:
        return self.module.empty(size, "uint8")

    def current_stream(self, like: Array) -> int:
        return 0

    def gpu_of(self, array: Array) -> int | None:
        return None

    def dense_beside(self, array: Array, like: Array) -> Array:
        """Any library's array on the device of `like`, in a dtype and an order that binding reads."""
        return to_host(array)

    def is_capturing(self) -> bool:
        """Whether the current stream's work goes into a CUDA graph."""
        return False

    def mark_written(self, arrays: Sequence[Array]) -> None:
        """Tells the library that the arrays were changed in place."""


class CuPy(NumPy):
    def empty(self, shape: Sequence[int], strides: Sequence[int], dtype: str, like: Array) -> Array:
        with like.device:
            return super().empty(shape, strides, dtype, like)

    def dlpack(self, array: Array) -> object:
        return array.__dlpack__(stream=-1)

    def to_host(self, array: Array) -> Array:
        return array.get()

    def workspace(self, size: int, like: Array) -> Array:
        with like.device:
            return super().workspace(size, like)

    def current_stream(self, like: Array) -> int:
        return self.module.cuda.get_current_stream(like.device.id).ptr

    def gpu_of(self, array: Array) -> int | None:
        return array.device.id

    def dense_beside(self, array: Array, like: Array) -> Array:
        with like.device:
            own = isinstance(array, self.module.ndarray)
            return self.module.asarray(array if own else to_host(array), "float32", order="C")


class Torch(NumPy):
    def empty(self, shape: Sequence[int], strides: Sequence[int], dtype: str, like: Array) -> Array:
        return like.new_empty_strided(shape, strides, dtype=getattr(self.module, dtype))

    def dlpack(self, array: Array) -> object:
        if array.requires_grad and self.module.is_grad_enabled():
            raise Error("a pipeline computes no gradients: call it under torch.no_grad(), or detach its inputs")
        if self.module.autograd.forward_ad.unpack_dual(array).tangent is not None:
            raise Error("a pipeline computes no gradients, but was given a dual tensor")
        return self.module.to_dlpack(array)

    def strides_of(self, array: Array) -> Sequence[float]:
        return array.stride()

    def to_host(self, array: Array) -> Array:
        return array.detach().to("cpu", self.module.float32).numpy()

    def assign(self, array: Array, values: Array) -> None:
        array.copy_(self.module.from_numpy(values))

    def workspace(self, size: int, like: Array) -> Array:
        return like.new_empty(size, dtype=self.module.uint8)

    def current_stream(self, like: Array) -> int:
        return self.module.cuda.current_stream(like.device).cuda_stream if like.is_cuda else 0

    def gpu_of(self, array: Array) -> int | None:
        return array.device.index if array.is_cuda else None

    def dense_beside(self, array: Array, like: Array) -> Array:
        torch = self.module
        tensor = array.detach() if isinstance(array, torch.Tensor) else torch.tensor(to_host(array))
        dtype = tensor.dtype if tensor.dtype in (torch.float16, torch.bfloat16) else torch.float32
        tensor = tensor.to(like.device, dtype).resolve_neg()
        return tensor if tensor.stride() == dense_strides(tensor.shape, "channels_last") else tensor.contiguous()

    def is_capturing(self) -> bool:
        return bool(self.module.cuda.is_current_stream_capturing())

    def mark_written(self, arrays: Sequence[Array]) -> None:
        if arrays:
            self.module.autograd.graph.increment_version(arrays)


def library_of(array: Array) -> NumPy:
    for name, base, library in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy), ("numpy", "ndarray", NumPy)):
        if name in sys.modules and isinstance(array, getattr(sys.modules[name], base)):
            return library(sys.modules[name])
    raise Error(f"expected a torch, CuPy or NumPy array, not {type(array).__name__}")


def to_host(array: Array) -> Array:
    """The values as a contiguous float32 NumPy array."""
    return numpy.asarray(library_of(array).to_host(array), "float32", order="C")
