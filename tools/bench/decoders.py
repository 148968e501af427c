"""Times whole decoders, and prints one JSON line for each. Needs a GPU.

    python tools/bench/decoders.py [--dtype float16] [--batch 1] [--models MODULE] [--plan-for CARD BACKEND] [NAME...]

eager, compile  PyTorch, with channels-last weights, cuDNN's autotuner and, for compile, frozen weights
bare_convs      only the model's convolutions, by cuDNN on channels-last data; every other op and every bias is free
floor           the convolutions' multiplies, as written, at tensor-core peak
layer_floor     the sum over convolutions of the larger of that and moving its input and output once
upfuse          `upfuse.from_torch` on the whole model
CARD BACKEND    the same with that value of UPFUSE_PLAN_FOR and that backend, such as `sm_89 fused`

Models take and return contiguous tensors, and are replayed as CUDA graphs. All processes compile side by side, and
then have the card in turn. An error is against PyTorch in float32 without TF32. `_mib` is the peak memory of a
call's outputs and temporaries, and `_s` the time to compile.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any
from unittest import mock

import torch
from accuracy import error
from decoder_layers import layers_of
from decoder_setup import Row, in_processes, parse_options, prepare, report
from peers import channels_last, working_bytes
from timing import median_ms
from torch import Tensor, nn
from torch._inductor.compile_fx import compile_fx

import upfuse


def convolution_times(model: nn.Module, x: Tensor) -> Row:
    layers = layers_of(model, x)
    calls = {layer: layer.by_cudnn(*layer.random_operands(x.dtype)) for layer in layers}
    floor, layer_floor = map(sum, zip(*(layer.floors(x.dtype) for layer in layers.elements()), strict=True))

    def run_all() -> None:
        for layer in layers.elements():
            calls[layer]()

    return {"convs": layers.total(), "floor": floor, "layer_floor": layer_floor, "bare_convs": median_ms(run_all)}


def compile_other_plans(
    imported: upfuse.Imported, options: argparse.Namespace, card: Any
) -> dict[str, upfuse.Pipeline]:
    """They may measure at first use, and so need the card."""
    pipelines = {}
    for other, backend in options.plan_for:
        with card, mock.patch.dict(os.environ, UPFUSE_PLAN_FOR=other):
            pipelines[f"{other} {backend}"] = pipeline = upfuse.Pipeline(imported.spec, backend=backend)
        pipeline.bind(imported.weights)
    return pipelines


def measure(name: str, options: argparse.Namespace, compiled: Any, card: Any) -> None:
    row: Row = {"model": name, "dtype": options.dtype}
    turn, other_plans = contextlib.ExitStack(), list[Future[dict[str, upfuse.Pipeline]]]()

    @functools.cache
    def take_card() -> None:
        wait(other_plans)
        compiled.wait()
        turn.enter_context(card)
        torch.backends.cudnn.benchmark = True

    def inductor_then_wait(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Callable[..., Any]:
        """Its first run tunes kernels by timing them, which needs the card to itself."""
        start = time.time()
        result = compile_fx(graph, inputs)
        row["compile_s"] = time.time() - start
        take_card()
        return result

    torch._inductor.config.freezing = True
    torch._inductor.config.compile_threads = 1
    with turn:
        try:
            model, x, exact = prepare(name, options)
            start = time.time()
            imported = upfuse.from_torch(model, [x])
            contenders: dict[str, Any] = {"upfuse": imported.compile(device="cuda")}
            row["upfuse_s"] = time.time() - start
            other_plans.append(ThreadPoolExecutor(1).submit(compile_other_plans, imported, options, card))
            for weight in model.parameters():
                weight.data = channels_last(weight.data)
            contenders["eager"] = eager = lambda x: model(x).contiguous()
            contenders["compile"] = torch.compile(eager, backend=inductor_then_wait, fullgraph=True, dynamic=False)
            torch.cuda.empty_cache()
            contenders["compile"](x)
            for label, run in (contenders | other_plans[0].result()).items():
                call = functools.partial(run, x)
                row |= {label: median_ms(call), f"{label}_err": error(call(), exact)}
                row[f"{label}_mib"] = working_bytes(call) / 2**20
            row |= convolution_times(model, x)
        except Exception as failure:  # The other processes wait for this one.
            row["error"] = repr(failure)[:300]
        take_card()
        torch.cuda.empty_cache()
        report(row, "upfuse", *map(" ".join, options.plan_for))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plan-for", nargs=2, action="append", default=[], metavar=("CARD", "BACKEND"))


if __name__ == "__main__":
    in_processes(measure, parse_options(__doc__, add_options))
