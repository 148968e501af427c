"""A spec's layouts as PyTorch's strides."""

from collections.abc import Sequence

import torch
from torch._subclasses import FakeTensor

from upfuse.libraries import dense_strides
from upfuse.pytorch.graphs import hint_of, same_size

ALIGNMENT = 16


def has_layout(tensor: torch.Tensor, layout: str, order: Sequence[int] = ()) -> bool:
    """With its axes in `order`, if that is given. For fake tensors too, on whose sizes it adds no guard."""
    order = order or range(tensor.dim())
    shape = [tensor.shape[axis] for axis in order]
    axes = zip(shape, order, dense_strides(shape, layout), strict=True)
    return all(same_size(size, 1) or same_size(tensor.stride(axis), wanted) for size, axis, wanted in axes)


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The outermost axis comes first, and one of length 1 after another with its stride."""
    lengths, strides = (list(map(hint_of, sizes)) for sizes in (tensor.shape, tensor.stride()))
    return sorted(range(tensor.dim()), key=lambda axis: (-strides[axis], lengths[axis] == 1))


def has_exact_strides(tensor: torch.Tensor, layout: str) -> bool:
    """In the traced call, also along axes of length 1."""
    return tuple(map(hint_of, tensor.stride())) == dense_strides(list(map(hint_of, tensor.shape)), layout)


def order_for(tensor: torch.Tensor, layout: str) -> tuple[int, ...] | None:
    """The order of axes in which the tensor has the layout, unless it has gaps or overlaps."""
    order = memory_order(tensor)
    if layout == "channels_last" and len(order) > 2:
        order.insert(1, order.pop())
    return tuple(order) if has_layout(tensor, layout, order) else None


def layout_of(tensor: torch.Tensor) -> str:
    is_turned = has_layout(tensor, "channels_last") and not has_layout(tensor, "contiguous")
    return "channels_last" if is_turned else "contiguous"


def fit(tensor: torch.Tensor, dtype: torch.dtype, layout: str) -> torch.Tensor:
    """The tensor if a pipeline can read it as it is, else a copy that it can."""
    dense = tensor.movedim(1, -1) if layout == "channels_last" and tensor.dim() > 2 else tensor
    address = tensor.storage_offset() * tensor.itemsize if type(tensor) is FakeTensor else tensor.data_ptr()
    if tensor.dtype == dtype and dense.is_contiguous() and address % ALIGNMENT == 0:
        return tensor
    return tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, layout), dtype=dtype).copy_(tensor)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Bytes are compared, since NaN differs from itself."""
    return tensor.detach().contiguous().view(-1).view(torch.uint8)
