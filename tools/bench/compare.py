"""Times upfuse and its PyTorch peers in one run, and prints a Markdown table.

    python tools/bench/compare.py build/bin/upfuse specs/core/*.yaml --thorough --baselines \\
        --variant auto= --variant cudnn="--backend cudnn" --variant tuned=--tune --json times.jsonl --table times.md

Each variant starts from an empty upfuse cache, unless UPFUSE_CACHE_DIR is set.
Exits with 1 when upfuse fails or is unverified on a spec. Other failures are only recorded.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import yaml
from table import Measurement, Row, markdown, time_cell

PEERS = ["eager", "compile", "compile_nhwc"]
THOROUGH_PEER = "max_autotune"
BASELINES = ["handwritten", "cudnn_graph"]
WARM_PROCESSES = 8
START = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", file=sys.stderr, flush=True)


def describe(failure: BaseException) -> str:
    return " ".join(f"{type(failure).__name__}: {failure}".split())[:400]


def in_worker(function: str, path: str, name: str) -> Any:
    import worker  # here, so that the parent never loads PyTorch

    try:
        return getattr(worker, function)(path, name)
    except Exception as failure:
        raise RuntimeError(describe(failure)) from None  # not all of PyTorch's exceptions can be pickled


def workers(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


class Report:
    """Keeps the files up to date after every measurement, so that a run that is cut off loses nothing."""

    def __init__(self, options: argparse.Namespace, specs: list[str]) -> None:
        self.options = options
        self.rows: dict[str, Row] = {spec: {} for spec in specs}
        self.setting = {"card": "an unknown card", "torch": "(unknown version)"}

    def add(self, spec: str, name: str, measurement: Measurement) -> None:
        self.rows[spec][name] = measurement
        self.setting |= {key: measurement[key] for key in self.setting if key in measurement}
        say(f"{spec} {name}: {time_cell(measurement)} {measurement.get('reason', 'ms' if 'ms' in measurement else '')}")
        if self.options.json:
            with self.options.json.open("a") as file:
                print(json.dumps({"spec": spec, "column": name} | self.options.overrides | measurement), file=file)
        if self.options.table:
            self.options.table.write_text(self.text())

    def text(self) -> str:
        columns = [*self.options.baselines, "floor", *self.options.variants]
        return (
            f"Median ms on {self.setting['card']} with PyTorch {self.setting['torch']}, "
            "and speed-up over the best PyTorch peer.\n\n"
            f"```sh\n{shlex.join(['python', *sys.argv])}\n```\n\n{markdown(self.rows, self.options.peers, columns)}"
        )


def warm(specs: dict[str, str], peers: list[str]) -> None:
    jobs = [(spec, peer) for peer in reversed(peers) if peer != "eager" for spec in specs]
    with workers(min(WARM_PROCESSES, len(jobs))) as pool:
        futures = {pool.submit(in_worker, "warm", specs[spec], peer): f"{spec} {peer}" for spec, peer in jobs}
        for future in as_completed(futures):
            failure = future.exception()  # the processes share the card; the timing pass compiles what is left
            say(f"{futures[future]}: {f'not compiled, {failure}' if failure else 'compiled'}")


def time_pytorch(specs: dict[str, str], names: list[str], report: Report) -> None:
    jobs = [(spec, name) for name in names for spec in specs]
    while jobs:
        with workers(1) as pool:
            while jobs:
                spec, name = jobs.pop(0)
                future = pool.submit(in_worker, "measure", specs[spec], name)
                if failure := future.exception():
                    report.add(spec, name, {"status": "failed", "reason": str(failure)})
                    break  # a CUDA error outlives its cause, so the rest get a new process
                report.add(spec, name, future.result())


def time_upfuse(program: str, specs: dict[str, str], variant: str, arguments: list[str], report: Report) -> None:
    command = [program, "bench", *specs.values(), "--json", *arguments]
    messages = []
    with (
        tempfile.TemporaryDirectory() as cache,  # a shared one would hand one variant's tuning to the others
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"UPFUSE_CACHE_DIR": cache, **os.environ},
        ) as process,
    ):
        for line in process.stdout or ():
            if not line.startswith('{"'):
                messages.append(line.strip())
                say(line.rstrip())
                continue
            result = json.loads(line)
            if result.get("verified") is not True:
                result = {"spec": result["spec"], "status": "unverified", "reason": f"error {result.get('error')}"}
            report.add(result["spec"], variant, result)
    for spec in specs:
        if variant not in report.rows[spec]:
            reason = next((text for text in messages if f"{spec}: " in text), f"exit status {process.returncode}")
            report.add(spec, variant, {"status": "failed", "reason": reason})


def load_specs(paths: list[Path], overrides: dict[str, str], folder: Path) -> dict[str, str]:
    """Each spec's file by the name that upfuse reports: a copy in `folder` where a key is overridden."""
    specs: dict[str, str] = {}
    for index, path in enumerate(paths):
        spec = yaml.safe_load(path.read_text(encoding="utf-8-sig"))
        name = str(spec.get("name", path.stem))
        if name in specs:
            sys.exit(f"two specs are called {name}")
        specs[name] = str(folder / f"{index}.yaml" if overrides else path)
        if overrides:
            Path(specs[name]).write_text(yaml.safe_dump(spec | overrides | {"name": name}, sort_keys=False))
    return specs


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("upfuse")
    parser.add_argument("specs", nargs="+", type=Path)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--layout", choices=["contiguous", "channels_last"])
    parser.add_argument("--thorough", action="store_true", help="add torch.compile's max-autotune mode")
    parser.add_argument("--baselines", action="store_true", help="add a hand-written tail and cuDNN's own fusion")
    parser.add_argument("--variant", action="append", metavar="NAME=ARGS", help="a column of `upfuse bench ARGS`")
    parser.add_argument("--json", type=Path, metavar="FILE", help="append a line for each measurement")
    parser.add_argument("--table", type=Path, metavar="FILE", help="write the table here too")
    warming = parser.add_mutually_exclusive_group()
    warming.add_argument("--warm-only", action="store_true", help="only fill torch.compile's cache")
    warming.add_argument("--no-warm", action="store_true", help="do not fill it first")
    options = parser.parse_intermixed_args()
    options.overrides = {key: value for key in ("dtype", "layout") if (value := getattr(options, key))}
    options.peers = PEERS + [THOROUGH_PEER] * options.thorough
    options.baselines = BASELINES if options.baselines else []
    options.variants = {}
    for variant in options.variant or ["auto="]:
        name, equals, arguments = variant.partition("=")
        if not equals or name in ("", "floor", *PEERS, THOROUGH_PEER, *BASELINES, *options.variants):
            parser.error(f"--variant takes NAME=ARGS with a name that no other column has, not '{variant}'")
        options.variants[name] = shlex.split(arguments)
    for path in options.specs + ([] if options.warm_only else [Path(options.upfuse)]):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    for path in filter(None, (options.json, options.table)):
        path.parent.mkdir(parents=True, exist_ok=True)
    return options


def main() -> int:
    options = parse_options()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the processes are the parallelism
    with tempfile.TemporaryDirectory() as folder:
        specs = load_specs(options.specs, options.overrides, Path(folder))
        if not options.no_warm:
            warm(specs, options.peers)
        if options.warm_only:
            return 0
        report = Report(options, list(specs))
        time_pytorch(specs, ["floor", *options.peers], report)
        for variant, arguments in options.variants.items():
            time_upfuse(os.path.abspath(options.upfuse), specs, variant, arguments, report)
        time_pytorch(specs, options.baselines, report)
    print(report.text(), end="", flush=True)
    return 0 if all("ms" in row[variant] for row in report.rows.values() for variant in options.variants) else 1


if __name__ == "__main__":
    sys.exit(main())
