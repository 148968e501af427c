"""The decode of diffusers' autoencoders, on windows. All that computes is the library's own code."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import Any, NamedTuple, NoReturn, cast

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from upfuse._core import Error
from upfuse.pytorch.conventions import HAS_CACHES, is_in
from upfuse.pytorch.flat_calls import FlatCall
from upfuse.pytorch.layouts import fit, layout_of
from upfuse.pytorch.programs import Program, SoleRegion
from upfuse.pytorch.streaming import stream_frames
from upfuse.pytorch.units import Acceleration, refuse_hooks, require_inference
from upfuse.pytorch.variants import FRAMES, Variants

# From this frame on, all steps are alike.
STEPS = 3
# The library's own pieces, which blend their seams or copy the result.
NO_PIECES = dict.fromkeys(("use_tiling", "use_slicing", "use_framewise_decoding"), False)

# By axis.
Window = Mapping[int, slice]


def within(tensor: torch.Tensor, window: Window) -> torch.Tensor:
    return tensor[tuple(window.get(axis, slice(None)) for axis in range(tensor.dim()))]


def altered(module: nn.Module, **attributes: Any) -> Any:
    """A copy that shares all else. What a call assigns to it is lost."""
    other = copy.copy(module)
    vars(other).update(attributes)
    return other


class Stopped(Exception):
    """It has the tensor that the next stage takes."""


def stop(x: torch.Tensor, *_: Any, **__: Any) -> NoReturn:
    raise Stopped(x)


def stage_of(decoder: Any, x: torch.Tensor, first: int, until: int, feat_cache: list[Any], **settings: Any) -> Any:
    """Runs those up blocks. The head is the stage that has none, and the last block takes all that follows it."""
    blocks = list(decoder.up_blocks)
    skipped = dict.fromkeys(("conv_in", "mid_block") if until else (), lambda *_, **__: x)
    stage = altered(decoder, up_blocks=blocks[first:until] + [stop] * (until < len(blocks)), **skipped)
    try:
        # The library would copy the input into conv_in's cache, which only the head needs.
        result = type(decoder).forward(stage, x[:, :0] if skipped else x, feat_cache=feat_cache, **settings)
    except Stopped as stopped:
        # As the regions on both sides have it.
        result = stopped.args[0].contiguous(memory_format=torch.channels_last_3d)
    if skipped:
        feat_cache[0] = None
    return result


def has_caches(model: nn.Module) -> bool:
    kind = type(model)
    if not is_in(model, HAS_CACHES):
        raise Error(f"a decode in pieces takes one of diffusers' {', '.join(HAS_CACHES)}, not a {kind.__name__}")
    return HAS_CACHES[kind.__name__]


class Run(NamedTuple):
    """Of one stage."""

    program: Program
    given: torch.Size
    result: torch.Size
    dtype: torch.dtype


class Heads(NamedTuple):
    """The head's results for the last frames. The first tile leaves them to the others."""

    by_frame: Mapping[int, torch.Tensor]
    are_known: bool


NO_HEADS = Heads({}, False)


class Decoded(NamedTuple):
    """One step's part of the result."""

    sample: torch.Tensor
    runs: list[Run]


class Autoencoder:
    """A decoder runs in stages, each on a window of the last one's result. So a tile's overlap shrinks on its way."""

    def __init__(self, acceleration: Acceleration, model: nn.Module) -> None:
        self._acceleration, self._model, self._decoder = acceleration, model, model.get_submodule("decoder")
        self.has_caches = has_caches(model)

        def variants(function: Callable[..., Any], opens_all: bool) -> Variants:
            method = MethodType(function, self._decoder)
            return Variants(self._decoder, method, "decoder", True, acceleration.supply, lambda: None, opens_all)

        self._blocks: list[tuple[int, int]] = []
        if self.has_caches:
            count = len(cast(Any, self._decoder).up_blocks)
            # The last block reaches too little to pay for a copy of its input.
            self._blocks = list(itertools.pairwise([0, 0, *range(1, count - 1), count]))
        # The head's attention takes whole frames.
        self.stages = [variants(stage_of, until > 0) for _, until in self._blocks]
        self.stages = self.stages or [variants(type(self._decoder).forward, True)]

    def refuse_hooks(self) -> None:
        """Of all layers that a decode runs, since a dry run would give them fake tensors."""
        for name, child in self._model.named_children():
            if name in ("post_quant_conv", "decoder"):
                refuse_hooks(child, name)

    def decode(
        self,
        z: torch.Tensor,
        others: Sequence[Any],
        windows: Sequence[Window],
        heads: Heads = NO_HEADS,
        looks_ahead: bool = False,
    ) -> Iterator[Decoded]:
        """The `others` follow the latent in a call of `_decode`. Without `windows`, each stage takes all.

        If it `looks_ahead`, on fake tensors, each stage only starts to compile.
        """
        windows = windows or [{}] * len(self.stages)
        caches: list[list[Any]] = []
        runs: list[Run] = []

        def run_stage(stage: Variants, args: list[Any], kwargs: Mapping[str, Any]) -> Any:
            """It empties `args`, so that a stage's input goes once that is read."""
            if looks_ahead:
                with self._acceleration.tracing():
                    return stage.foresee(self._flat_call(args, kwargs))
            given, (run, program) = args[0].shape, self._prepare(stage, args, kwargs)
            args.clear()
            result = run()
            runs.append(Run(program, given, result.shape, result.dtype))
            return result

        def run_all(*args: Any, **kwargs: Any) -> Any:
            return run_stage(self.stages[0], list(args), kwargs)

        def run_step(frame: int, x: torch.Tensor, feat_cache: list[Any], feat_idx: list[int], **flags: bool) -> Any:
            # The library takes each of these calls for a first one.
            flags = dict.fromkeys(flags, frame == 0)
            caches[:] = caches or [list(feat_cache) for _ in self.stages]
            for stage, blocks, window, cache in zip(self.stages, self._blocks, windows, caches, strict=True):
                kept = heads.by_frame.get(frame) if stage is self.stages[0] else None
                if kept is not None and heads.are_known:
                    x = kept
                    continue
                args = [fit(within(x, window), x.dtype, layout_of(x)), *blocks]
                del x
                x = run_stage(stage, args, {"feat_cache": cache, "feat_idx": list(feat_idx), **flags})
                if kept is not None:
                    kept.copy_(x)
            return x

        for frame, part in enumerate(z.split(1, FRAMES) if self.has_caches else [within(z, windows[0])]):
            runs = []
            yield Decoded(self._around(partial(run_step, frame) if self.has_caches else run_all, part, others), runs)

    def stream(self, z: torch.Tensor, others: Sequence[Any]) -> Iterator[Decoded]:
        """For a video's decoder without caches, whose program has a sole region that can be cut along the frames."""
        found: list[Any] = []

        def run_up_to_region(*args: Any, **kwargs: Any) -> torch.Tensor:
            run, program = self._prepare(self.stages[0], args, kwargs)
            region = cast(SoleRegion, program.sole_region())
            found[:] = program, region, program.inputs_of(region, run)
            return z

        self._around(run_up_to_region, z, others)
        for frames in stream_frames(*found):
            yield Decoded(frames, [])
            del frames

    def _around(self, forward: Callable[..., Any], z: torch.Tensor, others: Sequence[Any]) -> torch.Tensor:
        """The library's `_decode`, with that in the place of its decoder."""
        model = altered(self._model, decoder=altered(self._decoder, forward=forward), **NO_PIECES)
        return type(model)._decode(model, z, *others).sample

    def _flat_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> FlatCall:
        call = FlatCall(args, kwargs, lambda value: isinstance(value, torch.Tensor), self.has_caches)
        # Here a dry run sees the copies.
        call.tensors = [fit(x, x.dtype, layout_of(x)) for x in call.tensors]
        require_inference(call, self._acceleration.settings)
        return call

    def _prepare(
        self, part: Variants, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Callable[[], Any], Program]:
        call = self._flat_call(args, kwargs)
        with self._acceleration.tracing(), _disable_current_modes():
            run, program = part.prepare(call)
        return run, cast(Program, program)
