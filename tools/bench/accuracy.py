"""How far a result may be from its reference."""

import torch

# An error passes when it is under this bound, or under twice PyTorch's own in the same dtype.
BOUND: dict[object, float] = {"ieee": 1e-4, "tf32": 2e-3, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
PIECE = 1 << 25


def error(got: torch.Tensor, ref: torch.Tensor) -> float:
    """In float64 on ref's device, a piece at a time."""
    total = squares = misses = 0.0
    for ours, theirs in zip(got.flatten().split(PIECE), ref.flatten().split(PIECE), strict=True):
        want = theirs.double()
        total += float(want.sum())
        squares += float(want.square().sum())
        misses += float((ours.to(ref.device) - want).square().sum())
    return float((misses / max(squares - total * total / ref.numel(), 1e-4 * squares, 1e-12 * ref.numel())) ** 0.5)
