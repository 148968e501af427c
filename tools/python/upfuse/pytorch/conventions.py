"""What is known of diffusers' autoencoders, and no trace can show."""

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
# These start with empty caches and leave them to the coder, which keeps zeros or one layer's last inputs in each.
LOOPS = ("encode", "decode", "_encode", "_decode", "tiled_encode", "tiled_decode", "clear_cache")


def is_known(model: nn.Module) -> bool:
    return type(model).__name__ in HAS_CACHES and type(model).__module__.startswith("diffusers.")


def is_of_diffusers(method: Any) -> bool:
    """And so is all that it wraps."""
    inner = getattr(method, "__wrapped__", None)
    is_own = isinstance(method, Wrapper) or package_of(getattr(method, "__func__", method)) == "diffusers"
    return is_own and (inner is None or is_of_diffusers(inner))


def has_closed_caches(model: nn.Module) -> bool:
    """Whether only the library's own code hands the caches from one step to the next."""
    if not (is_known(model) and HAS_CACHES[type(model).__name__]):
        return False
    return all(is_of_diffusers(getattr(model, name, None)) for name in LOOPS)
