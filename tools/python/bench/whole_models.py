"""Times a U-Net and a DCGAN generator in eager mode, with torch.compile, and with the upfuse backend.

Prints a JSON line for each model, layout and contender, and fails if a result is wrong. One process for each
compiles them all side by side, and then they take turns on the GPU.
"""

import argparse
import functools
import itertools
import json
import logging.handlers
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import triton
from models import DcganGenerator, UNet, calibrated, relative_error
from timing import loop_ms, replay_ms

MODELS = {"u_net": (UNet, (8, 3, 256, 256)), "dcgan": (DcganGenerator, (64, 100, 1, 1))}
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
# The arguments of torch.compile. Those of one group share most kernels, and so a process.
GROUPS: list[dict[str, dict[str, Any] | None]] = [
    {"eager": None, "upfuse, rest eager": {"backend": "upfuse", "options": {"rest": "eager"}}},
    {"torch.compile": {}},
    {
        "upfuse": {"backend": "upfuse"},
        "upfuse, weights not compared": {"backend": "upfuse", "options": {"compare_weights": False}},
    },
]
# How far from a float64 result a contender may be: this many times as far as eager mode, or else the tolerance.
MARGIN, TOLERANCE = 3, 4e-3

Row = dict[str, Any]


def prepare(name: str, layout: str, group: dict[str, dict[str, Any] | None]) -> list[tuple[Row, Any]]:
    torch.manual_seed(0)
    make, shape = MODELS[name]
    x = torch.randn(shape, device="cuda").contiguous(memory_format=LAYOUTS[layout])
    model = calibrated(make().to("cuda", memory_format=LAYOUTS[layout]), x)
    exact = model.double()(x[:2].double())
    eager = model.float()(x)
    eager_error = relative_error(eager[:2], exact)
    log = logging.handlers.BufferingHandler(capacity=1 << 20)
    logging.getLogger("upfuse").addHandler(log)
    logging.getLogger("upfuse").setLevel(logging.INFO)

    contenders = []
    for contender, arguments in group.items():
        log.flush()
        call = functools.partial(model if arguments is None else torch.compile(model, **arguments), x)
        call()
        result = call()
        regions = sum(record.getMessage().startswith("upfuse takes") for record in log.buffer)
        error, from_eager = relative_error(result[:2], exact), relative_error(result, eager)
        bound = max(MARGIN * eager_error, TOLERANCE)
        verified = error <= bound and from_eager <= bound + eager_error and (regions > 0) == ("upfuse" in contender)
        row = {"model": name, "layout": layout, "contender": contender, "regions": regions, "verified": verified}
        contenders.append((row | {"error": float(f"{error:.2g}"), "from_eager": float(f"{from_eager:.2g}")}, call))
    return contenders


def measure(job: tuple[str, str, dict[str, dict[str, Any] | None]], all_compiled: Any, turn: Any) -> list[Row]:
    with torch.no_grad():
        try:
            contenders = prepare(*job)
            torch.cuda.synchronize()
        finally:
            all_compiled.wait()
        with turn:
            for row, call in contenders:
                row |= {"ms": round(loop_ms(call)[0], 4), "graph_ms": round(replay_ms(call), 4)}
                print(json.dumps(row), flush=True)
    return [row for row, _ in contenders]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    options = parser.parse_args()
    jobs = list(itertools.product(options.models, options.layouts, GROUPS))
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        work = functools.partial(measure, all_compiled=manager.Barrier(len(jobs)), turn=manager.Lock())
        rows = list(itertools.chain(*pool.map(work, jobs)))
    print(json.dumps({"card": torch.cuda.get_device_name(), "torch": torch.__version__, "triton": triton.__version__}))
    sys.exit(0 if all(row["verified"] for row in rows) else "a result is wrong")


if __name__ == "__main__":
    main()
