"""The `upfuse` program, as the benchmarks drive it."""

from __future__ import annotations

import json
import math
import os
import re
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from table import Measurement

BUFFER = re.compile(r"^  (?:input|output|constant)\d+: .*?b?float(\d+) \[(.*)\].*, ([\d.]+) (\w+)$", re.M)
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def resident_bytes(plan: str) -> int:
    """Inputs, outputs and constants. The plan rounds its sizes, so a large buffer's comes from its shape."""
    total = 0
    for bits, shape, amount, unit in BUFFER.findall(plan):
        rounded = round(float(amount) * UNITS[unit])
        exact = math.prod(map(int, re.findall(r"\d+", shape))) * int(bits) // 8
        total += exact if math.isclose(exact, rounded, rel_tol=0.05) and "dim" not in shape else rounded
    return total


@dataclass
class Program:
    path: str
    arguments: list[str]
    cache: Path
    timeout: float

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.path, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"UPFUSE_CACHE_DIR": str(self.cache), **os.environ},
        )

    def emit(self, spec: str, *arguments: str) -> str:
        planning = [argument for argument in self.arguments if argument != "--tune"]
        return self.start("emit", spec, *planning, *arguments).communicate()[0]

    def precompile(self, spec: str) -> int:
        """Fills the cache without the GPU, and returns the plan's resident bytes. `bench` reports any failure."""
        self.emit(spec, "--stage", "cubin", "--output", f"{self.cache}-cubins/{Path(spec).stem}/")
        return resident_bytes(self.emit(spec, "--stage", "plan"))

    def lines(self, *arguments: str) -> Iterator[str]:
        """The program's output, and then how it ended. It is killed when it stays silent for too long."""
        with self.start(*arguments) as process:
            while process.stdout:
                watchdog = threading.Timer(self.timeout, process.kill)
                watchdog.start()
                try:
                    line = process.stdout.readline()
                finally:
                    watchdog.cancel()
                if not line:
                    break
                yield line.strip()
        yield f"killed after {self.timeout:g} s" if process.returncode == -9 else f"exit status {process.returncode}"

    def bench(self, specs: dict[str, str]) -> Iterator[tuple[str, Measurement]]:
        """A measurement for each spec, given as files by their names. One process serves all, unless one fails."""
        left = dict(specs)
        while left:
            messages = []
            for line in self.lines("bench", *left.values(), "--json", *self.arguments):
                if not line.startswith('{"'):
                    messages.append(line)
                    continue
                result = json.loads(line)
                del left[name := result["spec"]]
                trusted = result.get("verified") is True
                yield name, result if trusted else {"status": "unverified", "reason": f"error {result.get('error')}"}
            if left:  # a CUDA error outlives its cause, so only the first failure counts, and the rest run again
                named = ((n, text) for text in messages for n in left if f"error: {n}: " in text or left[n] in text)
                name, reason = next(named, (next(iter(left)), "; ".join(messages[-2:])))
                del left[name]
                yield name, {"status": "failed", "reason": reason}
