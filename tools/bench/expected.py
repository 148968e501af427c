"""PyTorch's float64 result of a spec, computed in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from accuracy import BOUND, error
from torch_spec import Pipeline, Tensors

MAX_ELEMENTS = 1 << 27  # in one value of one pass


def samples_are_independent(p: Pipeline) -> bool:
    """Whether every op leaves the first axis alone. It may say no needlessly."""
    first = p.traced[next(iter(p.shapes))]
    previous = first
    for op in p.ops:
        x, previous = p.traced[op.source] if op.source else previous, p.traced[op.name]
        dim = op.args.get("dim", -1 if op.kind == "layer_norm" else 1)
        crosses = x.dim() < 2 or any(d % x.dim() == 0 for d in (dim if isinstance(dim, list) else [dim]))
        if crosses or op.args.get("training") or len(op.args.get("pad", ())) == 2 * x.dim():
            return False
        other = p.traced.get(op.args.get("other", ""))
        if other is not None and op.args["other"] in p.weights:
            if other.dim() == previous.dim() and other.shape[0] != 1:
                return False
        elif other is not None and other.dim() != previous.dim():
            return False
        if previous.dim() > x.dim() or (op.source in p.weights or set(op.args.get("inputs", ())) & set(p.weights)):
            return False
    batched = [*p.shapes, *(op.name for op in p.ops), *(p.outputs or ())]
    return all(p.traced[name].shape[:1] == first.shape[:1] for name in batched)


def evaluate(p: Pipeline, inputs: Tensors, weights: Tensors, dtype: torch.dtype) -> Tensors:
    """The results computed in `dtype`, a few samples at a time where that is valid, and kept as float32."""
    first = next(iter(inputs.values()))
    weights = {n: w.to(dtype) for n, w in weights.items()}
    largest = max(t.numel() for t in p.traced.values())
    if largest <= MAX_ELEMENTS or not samples_are_independent(p):
        values = p.trace({n: t.to(dtype) for n, t in inputs.items()}, weights)
        return {n: t.float() for n, t in p.results(values).items()}
    results = {n: torch.empty(t.shape, device=first.device) for n, t in p.results(p.traced).items()}
    step = max(1, len(first) * MAX_ELEMENTS // largest)
    for at in range(0, len(first), step):
        some = {n: t[at : at + step].to(dtype) for n, t in inputs.items()}
        for name, piece in p.results(p.trace(some, weights)).items():
            results[name][at : at + step] = piece
    return results


@dataclass
class Expected:
    dtype: torch.dtype
    results: Tensors
    own_errors: dict[str, float]
    bound: float

    @classmethod
    def of(cls, p: Pipeline, inputs: Tensors, weights: Tensors, ieee: bool) -> Expected:
        torch.backends.cudnn.allow_tf32 = not ieee
        exact, own = (evaluate(p, inputs, weights, dtype) for dtype in (torch.float64, p.dtype))
        errors = {name: error(own[name], ref) for name, ref in exact.items()}
        return cls(p.dtype, exact, errors, BOUND.get(p.dtype, BOUND["ieee" if ieee else "tf32"]))

    def judge(self, got: Tensors) -> tuple[bool, str]:
        passed, notes = True, []
        for name, ref in self.results.items():
            if name not in got or got[name].shape != ref.shape or got[name].dtype != self.dtype:
                return False, f"{name}: expected {list(ref.shape)} {self.dtype}"
            ours, theirs = error(got[name], ref), self.own_errors[name]
            passed &= ours <= max(self.bound, 2 * theirs)
            notes.append(f"{name}: error {ours:.1e}, PyTorch's {theirs:.1e}")
        return passed, "; ".join(notes)
