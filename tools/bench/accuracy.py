"""How far a result may be from its reference."""

import torch

# An error passes when it is under this bound, or under twice PyTorch's own in the same dtype.
BOUND: dict[object, float] = {"ieee": 1e-4, "tf32": 2e-3, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def error(got: torch.Tensor, ref: torch.Tensor) -> float:
    spread = max(float((ref - ref.mean()).norm()), 1e-2 * float(ref.norm()), 1e-6 * ref.numel() ** 0.5)
    return float((got.to(ref) - ref).norm()) / spread
