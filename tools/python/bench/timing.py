"""Ways to time a Python call on the GPU."""

import statistics
import time
from collections.abc import Callable

import torch

REPEATS = 15


def device_ms(call: Callable[[], object]) -> float:
    """The median time between CUDA events, each after a flush of the L2 cache, as `upfuse bench` times."""
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(REPEATS)]
    call()
    for start, end in events:
        flush.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events)


def loop_ms(call: Callable[[], object]) -> tuple[float, float]:
    """The medians for one call of a loop: until the GPU has finished, and until Python goes on."""
    rounds = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(REPEATS):
            call()
        queued = time.perf_counter()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start, queued - start))
    finished, returned = (1e3 * statistics.median(seconds) / REPEATS for seconds in zip(*rounds, strict=True))
    return finished, returned
