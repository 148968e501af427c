"""A decode in pieces: within a budget of memory, or shared among the ranks of a process group."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from upfuse._core import Error
from upfuse.pieces import require_memory, share_in
from upfuse.pipeline import MAX_REMEMBERED_SHAPES
from upfuse.pytorch.autoencoders import NO_PIECES, Autoencoder, Heads, altered, has_caches, within
from upfuse.pytorch.dry_runs import setting_aside
from upfuse.pytorch.piece_plans import Budget, Plan, Planner
from upfuse.pytorch.shares import gather_shares
from upfuse.pytorch.units import Acceleration, Unit, install
from upfuse.pytorch.variants import FRAMES, VIDEO_RANK, pytorch_settings


def sample_of(values: Sequence[Any], index: int) -> list[Any]:
    """A value that all samples share stays whole."""
    return [x[index : index + 1] if isinstance(x, torch.Tensor) and x.dim() and len(x) > 1 else x for x in values]


class DecodeInPieces(Unit):
    """Takes the place of `decode`. What it cannot do is an error, since PyTorch would keep no budget."""

    def __init__(self, acceleration: Acceleration, model: nn.Module, budget: Budget) -> None:
        super().__init__(acceleration, model, "decode", "", True, None)
        self._budget = budget
        # A copy of the model is still empty when this is made.
        self._autoencoder: Autoencoder | None = None
        self._plans: dict[Hashable, Plan] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodeInPieces, (self.acceleration, self.module, self._budget)

    def _run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        model = altered(self.module, _decode=self._decode, **NO_PIECES)
        return type(model).decode(model, *args, **kwargs)

    def _decode(self, z: torch.Tensor, *others: Any) -> SimpleNamespace:
        autoencoder = self._autoencoder = self._autoencoder or Autoencoder(self.acceleration, self.module)
        try:
            autoencoder.refuse_hooks()
            plan = self._plan(autoencoder, *sample_of([z, *others], 0))
        except Error as reason:
            raise Error(f"upfuse cannot decode a latent of {list(z.shape)} in pieces: {reason}") from None
        budget = self._budget
        with setting_aside(plan.room, z.device):
            result = torch.empty(len(z), *plan.shape[1:], dtype=plan.dtype, device=budget.output_device or z.device)
            heads = plan.empty_heads(z.device)
        given = 0

        def give_until(end: int) -> None:
            nonlocal given
            if budget.on_frames:
                budget.on_frames(result[:, :, given:end] if result.dim() == VIDEO_RANK else result)
            given = end

        run = partial(self._fill, autoencoder, plan, [z, *others], heads, result)
        if budget.group is None:
            run(give_until)
        else:
            gather_shares(budget.group, partial(run, lambda _: None), [result])
            give_until(result.shape[FRAMES])
        return SimpleNamespace(sample=result)

    def _plan(self, autoencoder: Autoencoder, z: torch.Tensor, *others: Any) -> Plan:
        forms = [(x.shape, x.stride(), x.dtype, x.device) if isinstance(x, torch.Tensor) else x for x in (z, *others)]
        key = *forms, pytorch_settings(), torch.is_grad_enabled(), autoencoder.stages[-1].state()
        if key not in self._plans:
            if len(self._plans) >= MAX_REMEMBERED_SHAPES:
                self._plans.clear()
            self._plans[key] = Planner(autoencoder, self._budget, z, others).plan()
        return self._plans[key]

    @staticmethod
    def _fill(
        autoencoder: Autoencoder,
        plan: Plan,
        arguments: Sequence[Any],
        heads: Mapping[int, torch.Tensor],
        result: torch.Tensor,
        give_until: Callable[[int], None],
    ) -> None:
        for index, piece in itertools.product(range(len(result)), plan.pieces):
            z, *others = sample_of(arguments, index)
            target, done = within(result[index : index + 1], piece.place), 0
            # No later piece writes to its frames.
            is_last = index == len(result) - 1 and all(
                place.stop is None for axis, place in piece.place.items() if axis != FRAMES or z.dim() < VIDEO_RANK
            )
            for step in piece.decode(autoencoder, z, others, Heads(heads, piece is not plan.pieces[0])):
                part = within(step.sample, piece.right)
                target.narrow(FRAMES, done, part.shape[FRAMES]).copy_(part)
                before, done = done, done + part.shape[FRAMES]
                del step, part
                if is_last and done > before:
                    give_until(piece.place.get(FRAMES, slice(0, 0)).start + done)


def install_in_pieces(model: Any, options: Mapping[str, Any], budget: Budget) -> None:
    require_memory(budget.memory)
    share_in(budget.group)
    has_caches(model)
    if budget.output_device is not None:
        torch.device(budget.output_device)
    if options.get("rest", "eager") != "eager":
        raise Error("a decode in pieces takes no other `rest` than 'eager', since it must know that one's memory")
    if getattr(vars(model).get("decode"), "replaced", vars(model).get("decode")):
        raise Error("a decode in pieces takes the library's own `decode`, but something else has replaced it")
    vars(model)["decode"] = DecodeInPieces(install(model, options), model, budget)
