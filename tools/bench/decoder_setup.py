"""What the benchmarks of whole decoders share: options, models with sound weights, and a process for each."""

from __future__ import annotations

import argparse
import importlib
import json
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Row = dict[str, Any]


def parse_options(
    description: str | None, add_options: Callable[[argparse.ArgumentParser], None] = lambda _: None
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the models to time, or else all")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float16")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--models", default="decoder_models", help="a module with MODELS, as decoder_models has")
    add_options(parser)
    options = parser.parse_args()
    known = list(importlib.import_module(options.models).MODELS)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no model '{unknown[0]}'; there are {', '.join(known)}")
    options.names = options.names or known
    return options


def build_model(name: str, options: argparse.Namespace, device: str) -> tuple[nn.Module, Tensor]:
    build, shape = importlib.import_module(options.models).MODELS[name]
    return build().eval().to(device), torch.randn([options.batch or shape[0], *shape[1:]], device=device)


def settle(model: nn.Module, x: Tensor) -> None:
    """Scales each convolution to a result of unit spread, so that a deep random model neither fades nor overflows."""

    def rescale(conv: nn.Module, _: object, y: Tensor) -> Tensor:
        spread = y.std()
        for weight in conv.parameters():
            weight /= spread
        return y / spread

    hooks = [m.register_forward_hook(rescale) for m in model.modules() if isinstance(m, nn.modules.conv._ConvNd)]
    model(x)
    for hook in hooks:
        hook.remove()


def prepare(name: str, options: argparse.Namespace) -> tuple[nn.Module, Tensor, Tensor]:
    """The model and its input in the dtype to time, and its result in float32 without TF32."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, x = build_model(name, options, "cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        settle(model, x)
        exact = model(x)
    dtype = getattr(torch, options.dtype)
    return model.to(dtype), x.to(dtype), exact


def print_row(row: Row) -> None:
    print(json.dumps({key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in row.items()}), flush=True)


def report(row: Row, *ours: str) -> None:
    """Prints the row. The process fails unless each of `ours` has at most twice the error of eager mode."""
    row |= {"card": torch.cuda.get_device_name()}
    row["verified"] = "error" not in row and all(row[f"{label}_err"] <= 2 * row["eager_err"] for label in ours)
    print_row(row)
    if not row["verified"]:
        sys.exit(1)


def in_processes(measure: Callable[[str, argparse.Namespace, Any, Any], None], options: argparse.Namespace) -> None:
    """`measure` gets a barrier to wait at once it has compiled, and a lock on the card."""
    spawn = multiprocessing.get_context("spawn")
    compiled, card = spawn.Barrier(len(options.names)), spawn.Lock()
    workers = [spawn.Process(target=measure, args=(name, options, compiled, card)) for name in options.names]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
