"""Times a spec at 20 lengths after one compile, each against a build for that length alone.

    python tools/bench/lengths.py build/bin/upfuse
    python tools/bench/lengths.py build/bin/upfuse --lengths 1000,8192 --args="--backend fused" --json lengths.jsonl

The last axis of the first input becomes a named dim, tuned for the size that the spec gives. Every result is verified.
Exits with 1 when a run fails, or takes over --slack times as long as its fixed-size build.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import spec_files
from program import Program
from table import as_markdown, time_cell

HIFIGAN = Path(__file__).resolve().parents[2] / "specs/models/hifigan_up4.yaml"


def with_length(spec: spec_files.Spec, length: int | str) -> spec_files.Spec:
    name, shape = next(iter(spec["inputs"].items()))
    return spec | {"name": str(length), "inputs": spec["inputs"] | {name: [*shape[:-1], length]}}


def lengths_around(tuned: int) -> list[int]:
    """From a quarter of it to four times it. Half are multiples of 128, as whole frames give; the rest are anything."""
    sizes = (round(tuned * 4 ** (step / 9.5 - 1)) for step in range(20))
    return [size if step % 2 else max(128, size // 128 * 128) for step, size in enumerate(sizes)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("upfuse")
    parser.add_argument("spec", nargs="?", default=HIFIGAN)
    parser.add_argument("--lengths", type=lambda text: [int(size) for size in text.split(",")], metavar="A,B")
    parser.add_argument("--args", type=shlex.split, default=[], help="more for `upfuse bench`")
    parser.add_argument("--slack", type=float, default=1.15)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write a line for each length")
    options = parser.parse_args()
    spec = spec_files.load(options.spec)
    tuned = next(iter(spec["inputs"].values()))[-1]
    lengths = list(dict.fromkeys(options.lengths or lengths_around(tuned)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = Program(os.path.abspath(options.upfuse), options.args, folder / "cache", timeout=120)
        dims = spec.get("dims", {}) | {"length": tuned}
        general = spec_files.save(with_length(spec, "length") | {"dims": dims}, folder / "general.yaml")
        builds = {str(n): spec_files.save(with_length(spec, n), folder / f"{n}.yaml") for n in lengths}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list(threads.map(program.precompile, [general, *builds.values()]))
        output = list(
            program.lines("bench", general, "--json", *options.args, *(f"--dims=length={n}" for n in lengths))
        )
        results = [json.loads(line) for line in output if line.startswith('{"')]
        changing = {result["dims"]["length"]: result for result in results if result["verified"]}
        fixed = {int(length): result for length, result in program.bench(builds)}
    if len(changing) < len(lengths):
        print(*(line for line in output if not line.startswith('{"')), sep="\n", file=sys.stderr)
    ratios = {n: changing[n]["ms"] / fixed[n]["ms"] for n in changing if "ms" in fixed[n]}
    table = [["length", "one build, ms", "fixed size, ms", "ratio"]]
    for n in lengths:
        cells = time_cell(changing.get(n, {"status": "failed"})), f"{time_cell(fixed[n])} {fixed[n].get('reason', '')}"
        table.append([str(n), *map(str.strip, cells), f"{ratios[n]:.2f}" if n in ratios else "-"])
    within = sum(ratio <= options.slack for ratio in ratios.values())
    print(f"{as_markdown(table)}\n{within} of {len(lengths)} lengths within {options.slack:g} times the fixed size's")
    if options.json:
        lines = (json.dumps({"length": n, "changing": changing.get(n), "fixed": fixed[n]}) + "\n" for n in lengths)
        options.json.write_text("".join(lines))
    return 0 if within == len(lengths) else 1


if __name__ == "__main__":
    sys.exit(main())
