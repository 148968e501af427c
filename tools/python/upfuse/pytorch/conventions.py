"""What is known of diffusers' autoencoders, and no trace can show."""

from collections.abc import Collection
from typing import Any

from torch import nn

from upfuse.pytorch.reach import Wrapper, package_of

# In all of these, `decode` calls `_decode`, which does only pointwise work and shuffles around `decoder`. Where the
# entry is true, it calls that for each frame with a `feat_cache`, which reaches no further in space than the first
# frame's step. Such a decoder has `conv_in` and a `mid_block` with attention, and then its `up_blocks`. A
# video's decoder without caches gives the result itself.
HAS_CACHES = {
    "AutoencoderKL": False,
    "AutoencoderKLLTXVideo": False,
    "AutoencoderKLQwenImage": True,
    "AutoencoderKLWan": True,
}
LOOPS = ("encode", "decode", "_encode", "_decode", "tiled_encode", "tiled_decode")
# These methods start with empty caches and leave them to the coder, which keeps zeros or one layer's last inputs in
# each, and never writes into one. Its first result is its own, and any others are caches.
CLOSED_LOOPS = {
    "AutoencoderKLCogVideoX": LOOPS,
    **dict.fromkeys(("AutoencoderKLQwenImage", "AutoencoderKLWan"), (*LOOPS, "clear_cache")),
}


def is_in(model: nn.Module, table: Collection[str]) -> bool:
    return type(model).__name__ in table and type(model).__module__.startswith("diffusers.")


def is_of_diffusers(method: Any) -> bool:
    """And so is all that it wraps."""
    inner = getattr(method, "__wrapped__", None)
    is_own = isinstance(method, Wrapper) or package_of(getattr(method, "__func__", method)) == "diffusers"
    return is_own and (inner is None or is_of_diffusers(inner))


def has_closed_caches(model: nn.Module) -> bool:
    """Whether only the library's own code hands the caches from one step to the next."""
    loops = CLOSED_LOOPS.get(type(model).__name__, ())
    return is_in(model, CLOSED_LOOPS) and all(is_of_diffusers(getattr(model, name, None)) for name in loops)
