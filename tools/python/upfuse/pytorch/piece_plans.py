"""Finds the pieces in which a decode keeps its budget, by dry runs."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from upfuse._core import Error, PieceSpan, find_pieces, find_window
from upfuse.pieces import share_in
from upfuse.pytorch.autoencoders import NO_HEADS, STEPS, Autoencoder, Decoded, Heads, Run, Window
from upfuse.pytorch.dry_runs import OverBudget, dry_run, most_bytes_in, room_for
from upfuse.pytorch.sizes import axis_of_dim
from upfuse.pytorch.streaming import dim_of_frames
from upfuse.pytorch.variants import FRAMES


@dataclass(frozen=True)
class Budget:
    """The options of `accelerate`."""

    memory: float | None
    group: Any
    output_device: Any
    on_frames: Callable[[torch.Tensor], object] | None


class Piece(NamedTuple):
    # What each stage takes, which part of its own result is right, and where that lies in the whole result.
    windows: Sequence[Window]
    right: Window
    place: Window
    streams: bool = False

    def decode(
        self, autoencoder: Autoencoder, z: torch.Tensor, others: Sequence[Any], heads: Heads = NO_HEADS
    ) -> Iterator[Decoded]:
        return autoencoder.stream(z, others) if self.streams else autoencoder.decode(z, others, self.windows, heads)


WHOLE, STREAM = Piece((), {}, {}), Piece((), {}, {}, streams=True)


class Plan(NamedTuple):
    """For one sample."""

    pieces: list[Piece]
    shape: list[int]
    dtype: torch.dtype
    # The bytes that are set aside for a piece's tensors.
    room: int
    # The frames whose heads are kept, and the run of one.
    kept_frames: range
    head: Run

    def empty_heads(self, device: torch.device) -> dict[int, torch.Tensor]:
        if not self.kept_frames:
            return {}
        shape = len(self.kept_frames), *self.head.result[1:]
        block = torch.empty(shape, dtype=self.head.dtype, device=device, memory_format=torch.channels_last_3d)
        return dict(zip(self.kept_frames, block.split(1), strict=True))


class Form(NamedTuple):
    """A step of a dry run, which holds no tensor."""

    shape: torch.Size
    dtype: torch.dtype
    runs: list[Run]


def source_of(run: Run, wanted: Window) -> tuple[Window, Window]:
    """The window of a whole run's input that gives that part of its result, and where the part then lies."""
    window, part, region = {}, dict(wanted), run.program.sole_region()
    axes = {dim: axis_of_dim(dim) for dim in region.spec.dims} if region else {}
    dims = {dim: run.given[axis] for dim, axis in axes.items()}
    for dim, axis in axes.items():
        if region and axis in wanted and not (reach := region.spec.reach(dim)).obstacle:
            ratio, start, stop = int(reach.ratios[region.output]), wanted[axis].start, wanted[axis].stop
            # As many as if it started with the last result of a position, so that all windows are equal.
            first, count = start // ratio, -(-(stop - start + ratio - 1) // ratio)
            span = find_window(region.spec, dims, dim, first, first + count)
            window[axis] = slice(span.start, span.start + span.length)
            part[axis] = slice(start - span.start * ratio, stop - span.start * ratio)
    return window, part


def windows_for(last: Window, runs: Sequence[Run]) -> list[Window]:
    """Of all stages, if that is the last one's in the whole `runs`."""
    windows = [last]
    for run in reversed(runs[:-1]):
        windows[:1] = source_of(run, windows[0])
    return windows


def piece_of(spans: Mapping[int, PieceSpan], ratios: Mapping[int, int], runs: Sequence[Run]) -> Piece:
    def outputs(axis: int, origin: int) -> slice:
        span, ratio = spans[axis], ratios[axis]
        return slice((span.first - origin) * ratio, None if span.until is None else (span.until - origin) * ratio)

    return Piece(
        windows_for({axis: slice(span.start, span.start + span.length) for axis, span in spans.items()}, runs),
        {axis: outputs(axis, span.start) for axis, span in spans.items()},
        {axis: outputs(axis, 0) for axis in spans},
    )


class Planner:
    def __init__(self, autoencoder: Autoencoder, budget: Budget, z: torch.Tensor, others: Sequence[Any]) -> None:
        self._autoencoder, self._budget, self._z, self._others = autoencoder, budget, z, others
        self._steps_foreseen = 0
        # Of the last piece that fitted.
        self._peak = 0
        self._steps: list[Form] = []

    def plan(self) -> Plan:
        _, (first,) = self._dry_run(WHOLE, 1, math.inf)
        pieces = self._choose(first)
        shape, head = list(first.shape), first.runs[0]
        if self._autoencoder.has_caches:
            # A rank without a share needs the result's shape too.
            steps = self._steps or self._dry_run(pieces[0] if pieces else WHOLE, STEPS, math.inf)[1]
            shape[FRAMES] += steps[-1].shape[FRAMES] * (self._z.shape[FRAMES] - 1)
        return Plan(pieces, shape, first.dtype, *self._use_spare_memory(pieces, head), head)

    def _use_spare_memory(self, pieces: Sequence[Piece], head: Run) -> tuple[int, range]:
        """It keeps heads first, and then allows for wider gaps. Gives the plan's `room` and `kept_frames`."""
        if self._budget.memory is None or not pieces:
            return 0, range(0)
        spare, device, frames = int(self._budget.memory) - self._peak, self._z.device, range(0)
        if self._autoencoder.has_caches and len(pieces) > 1:
            each, count = head.result.numel() * head.dtype.itemsize, self._z.shape[FRAMES]
            frames = range(max(0, count - most_bytes_in(spare, device) // each), count)
            spare -= room_for(len(frames) * each, device)
        return self._peak + min(spare, self._peak // 4), frames

    def _choose(self, first: Form) -> list[Piece]:
        (share, shares), region = share_in(self._budget.group), first.runs[-1].program.sole_region()
        uncut = [] if shares > 1 else [WHOLE, STREAM] if region and dim_of_frames(region) else [WHOLE]
        if chosen := next(filter(self._fits, uncut), None):
            return [chosen]
        pieces, obstacles = self._cut(first, share, shares)
        if pieces and not self._fits(pieces[0]):
            least = min(self._dry_run(piece, STEPS, math.inf)[0] for piece in (pieces[0], *uncut[1:]))
            raise Error(f"its smallest pieces need memory={least}, but it has {self._budget.memory:.0f}{obstacles}")
        return pieces

    def _cut(self, first: Form, share: int, shares: int) -> tuple[list[Piece], str]:
        """Also says why no piece is smaller."""
        last = first.runs[-1]
        region = last.program.sole_region()
        if region is None:
            obstacle = "its decoder cannot be cut, since PyTorch runs a part of it, such as attention"
            if shares > 1:
                raise Error(obstacle)
            return [WHOLE], f"; {obstacle}"
        spec, output = region.spec, region.output
        axes = {dim: axis_of_dim(dim) for dim in spec.dims}
        reaches = {dim: spec.reach(dim) for dim in axes}
        free = {dim: axis for dim, axis in axes.items() if not reaches[dim].obstacle}
        # A shuffle may follow the decoder.
        ratios = {
            axis: int(reaches[dim].ratios[output]) * first.shape[axis] // last.result[axis]
            for dim, axis in free.items()
        }

        def fits(dims: Mapping[str, int]) -> bool:
            window = {axis: slice(0, dims[dim]) for dim, axis in free.items()}
            return self._fits(Piece(windows_for(window, first.runs), {}, {}))

        found = find_pieces(spec, {dim: last.given[axis] for dim, axis in axes.items()}, fits, share, shares)
        pieces = [piece_of({axis: spans[dim] for dim, axis in free.items()}, ratios, first.runs) for spans in found]
        return pieces, "".join(dict.fromkeys(f"; {reach.obstacle}" for reach in reaches.values() if reach.obstacle))

    def _fits(self, piece: Piece) -> bool:
        try:
            if self._budget.memory is not None:
                self._peak, self._steps = self._dry_run(piece, STEPS, self._budget.memory)
        except OverBudget:
            return False
        return True

    def _look_ahead(self, piece: Piece, count: int, limit: float) -> None:
        """So the stages compile side by side. A dry run waits for each in turn, to learn of its workspace."""
        with suppress(OverBudget), dry_run([self._z], limit) as (_, (z,)):
            steps = self._autoencoder.decode(z, self._others, piece.windows, looks_ahead=True)
            deque(itertools.islice(steps, count), maxlen=0)
            self._steps_foreseen = count

    def _dry_run(self, piece: Piece, count: int, limit: float) -> tuple[int, list[Form]]:
        """The bytes that the first steps take, and their results."""
        if self._autoencoder.has_caches and count > self._steps_foreseen:
            self._look_ahead(piece, count, limit)
        with dry_run([self._z], limit) as (meter, (z,)):
            steps = []
            for step in itertools.islice(piece.decode(self._autoencoder, z, self._others), count):
                if self._budget.output_device is not None:  # A copy to another device gathers its elements first.
                    step.sample.clone()
                steps.append(Form(step.sample.shape, step.sample.dtype, step.runs))
                del step
        return meter.peak, steps
