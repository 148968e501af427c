"""A PyTorch module whose usual calls run on upfuse."""

from collections.abc import Callable
from typing import Any, TypeVar

Module = TypeVar("Module")


def accelerate(
    model: Module,
    *,
    memory: float | None = None,
    group: Any = None,
    output_device: object = None,
    on_frames: Callable[[Any], object] | None = None,
    **options: Any,
) -> Module:
    """Returns the same module, whose `forward`, `decode` and `encode` now run on upfuse.

    With any of the named arguments, an autoencoder of diffusers decodes in pieces, as docs/diffusers.md describes. The
    other options are those of the torch.compile backend. Nothing is compiled before the first call.
    """
    # PyTorch is optional, and slow to load.
    from upfuse.pytorch.budgets import install_in_pieces
    from upfuse.pytorch.piece_plans import Budget
    from upfuse.pytorch.units import install

    if all(value is None for value in (memory, group, output_device, on_frames)):
        install(model, options)
    else:
        install_in_pieces(model, options, Budget(memory, group, output_device, on_frames))
    return model


def decelerate(model: Module) -> Module:
    """Undoes `accelerate`, and frees what it has compiled."""
    from upfuse.pytorch.units import remove

    remove(model)
    return model
