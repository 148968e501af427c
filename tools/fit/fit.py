"""Fits the cost model's rates to timings of schedules, and reports on layers that were set aside.

    python tools/fit/fit.py build --measure     times schedules on this machine's card, then fits
    python tools/fit/fit.py build               fits to the timings that are there

layers.jsonl holds random layers from tools/bench/layers.py, of which every fifth is set aside, and then the specs of
specs/, which all are. The rates go to compiler/kernels/rates.inc. A second --measure after a rebuild adds the schedules
that the new rates favour, which is where a fit can be wrong unseen.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

HERE = Path(__file__).parent
LAYERS = HERE / "layers.jsonl"
RATES = HERE.parents[1] / "compiler/kernels/rates.inc"
# What two events around a CUDA graph add to its kernels. A layer inside a model does not pay it.
TIMER_MICROSECONDS = 3.0


@dataclass
class Samples:
    """One row for each timed schedule."""

    keys: list[list[str]]
    terms: list[str]
    # Each term's count in microseconds at a rate of 1, and the resource that it belongs to.
    counts: torch.Tensor
    resources: torch.Tensor
    times: torch.Tensor
    # Rows with the same number are schedules of one kernel.
    kernels: torch.Tensor

    def estimates(self, rates: torch.Tensor) -> torch.Tensor:
        """As Work::seconds, and the timer's own share."""
        busy = (self.counts * rates)[:, :-1] @ torch.nn.functional.one_hot(self.resources[:-1]).double()
        worker = busy[:, self.resources[self.terms.index("own_multiplies")]]
        return busy[:, :-1].norm(4, dim=1) + busy[:, -1] + self.counts[:, -1] * rates[-1] * worker + TIMER_MICROSECONDS

    def over_kernels(self, values: torch.Tensor, how: str) -> torch.Tensor:
        """For each row, the sum, mean or least over its kernel's rows."""
        start = values.new_zeros(int(self.kernels.max()) + 1)
        return start.scatter_reduce(0, self.kernels, values, how, include_self=False)[self.kernels]


def read_samples(program: Path, timings: Path) -> Samples:
    card, *lines = timings.read_text().splitlines()
    *_, cycles, bytes_ = card.split("\t")
    times = {tuple(fields[:3]): float(fields[3]) for fields in (line.split("\t") for line in lines) if len(fields) == 4}
    settings = [f"--timed={timings}", "--range=4"]
    table = subprocess.run([program, "count", LAYERS, *settings], check=True, stdout=subprocess.PIPE, text=True).stdout
    heading, *rows = (line.split("\t") for line in table.splitlines())
    rows.sort()
    terms, resources, units = zip(*(column.split(":") for column in heading[3:]), strict=True)
    scales = [1e6 / float(bytes_ if unit == "bytes" else cycles) for unit in units[:-1]]
    numbers = {kernel: index for index, kernel in enumerate(sorted({(row[0], row[1]) for row in rows}))}
    return Samples(
        [row[:3] for row in rows],
        list(terms),
        torch.tensor([[float(count) for count in row[3:]] for row in rows]).double() * torch.tensor([*scales, 1]),
        torch.tensor([int(resource) for resource in resources]),
        torch.tensor([times[tuple(row[:3])] for row in rows]).double(),
        torch.tensor([numbers[row[0], row[1]] for row in rows]),
    )


def read_rates() -> dict[int, list[float]]:
    rows = re.findall(r"\{(\d+), \{(.*?)\}\}", RATES.read_text(), re.S)
    return {int(architecture): [float(rate) for rate in rates.split(",")] for architecture, rates in rows}


def write_rates(all_rates: dict[int, list[float]]) -> None:
    rows = (f"{{{key}, {{{', '.join(f'{rate:.3g}' for rate in rates)}}}}},\n" for key, rates in all_rates.items())
    RATES.write_text(
        "// Written by tools/fit/fit.py: an architecture, and the rate of each term of cost.h.\n" + "".join(rows)
    )


def fit(samples: Samples, used: torch.Tensor, start: list[float]) -> torch.Tensor:
    """Weighs the error of each time, the order within a kernel, and the loss by choosing as the estimates say."""
    logs = torch.tensor(start).double().log().requires_grad_()
    behind = (samples.times / samples.over_kernels(samples.times, "amin")).log()
    weights = used / (1 + 2 * behind)
    optimiser = torch.optim.Adam([logs], lr=0.05)
    steps = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1200)
    for _ in range(1200):
        estimates = samples.estimates(logs.exp()).log()
        errors = estimates - samples.times.log()
        relative = errors - samples.over_kernels(errors * weights, "sum") / (
            samples.over_kernels(weights, "sum") + 1e-9
        )
        chances = ((samples.over_kernels(estimates.detach(), "amin") - estimates) / 0.03).exp()
        regret = (used * behind * chances / samples.over_kernels(chances, "sum")).sum() / len(
            samples.kernels[used].unique()
        )
        misses = 0.4 * (errors.square() + 0.003).sqrt() + (relative.square() + 0.001).sqrt()
        optimiser.zero_grad()
        ((weights * misses).sum() / weights.sum() + regret).backward()
        optimiser.step()
        steps.step()
    return logs.detach().exp()


def report(title: str, samples: Samples, rows: torch.Tensor, rates: torch.Tensor, names: list[str]) -> None:
    estimates = samples.estimates(rates)
    chosen = (rows & (estimates == samples.over_kernels(estimates, "amin"))).nonzero()[:, 0].tolist()
    shares = samples.over_kernels(samples.times, "amin") / samples.times
    error = (estimates / samples.times).log().abs()[rows].median()
    print(
        f"{title}: {len(samples.kernels[rows].unique())} kernels, median error {error:.0%}; the choice has "
        f"{shares[chosen].mean():.0%} of the fastest timed schedule's speed, and {shares[chosen].min():.0%} at worst"
    )
    for row in sorted(chosen, key=lambda row: float(shares[row]))[:3]:
        line, kind, words = samples.keys[row]
        print(f"  {shares[row]:.0%}: {names[int(line)]} {kind}, {words.split()[0]}")


def measure(program: Path, timings: Path) -> None:
    earlier = [f"--timed={timings}"] if timings.exists() else []
    lines = subprocess.run([program, "time", LAYERS, *earlier], check=True, stdout=subprocess.PIPE, text=True).stdout
    with timings.open("a") as file:
        file.write(lines.partition("\n")[2] if earlier else lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--timings", type=Path, default=HERE / "h100.tsv", help="one file for each card")
    parser.add_argument("--measure", action="store_true")
    options = parser.parse_args()
    program = options.build / "bin/upfuse_schedules"
    if options.measure:
        measure(program, options.timings)
    samples = read_samples(program, options.timings)
    names = [json.loads(line)["name"] for line in LAYERS.read_text().splitlines()]
    lines = torch.tensor([int(key[0]) for key in samples.keys])
    is_spec = torch.tensor([name.startswith("specs/") for name in names])[lines]
    used = ~is_spec & (lines % 5 != 4)

    all_rates, architecture = read_rates(), int(options.timings.read_text().split("\t")[1])
    rates = fit(samples, used, all_rates.get(architecture, next(iter(all_rates.values()))))
    write_rates(all_rates | {architecture: rates.tolist()})
    print(", ".join(f"{term} {rate:.3g}" for term, rate in zip(samples.terms, rates.tolist(), strict=True)))
    for title, rows in (("fitted", used), ("set aside", ~used & ~is_spec), ("specs", is_spec)):
        report(title, samples, rows, rates, names)


if __name__ == "__main__":
    main()
