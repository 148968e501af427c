"""Fits the cost model's rates to timings of schedules, and reports on layers that were set aside.

    python tools/fit/fit.py build --measure     times schedules on this machine's card, then fits
    python tools/fit/fit.py build               fits to the timings that are there

layers.jsonl holds random layers from tools/bench/layers.py, of which every fifth is set aside, and then the specs of
specs/. The rates go to compiler/kernels/rates.inc, and are fitted to all cards of the architecture that have timings
here. A second --measure after a rebuild adds the schedules that the new rates favour, which is where a fit can be wrong
unseen.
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
        return busy[:, :-1].norm(2, dim=1) + busy[:, -1] + self.counts[:, -1] * rates[-1] * worker + TIMER_MICROSECONDS

    def over_kernels(self, values: torch.Tensor, how: str) -> torch.Tensor:
        """For each row, the sum, mean or least over its kernel's rows."""
        start = values.new_zeros(int(self.kernels.max()) + 1)
        return start.scatter_reduce(0, self.kernels, values, how, include_self=False)[self.kernels]


def architecture_of(timings: Path) -> int:
    return int(timings.read_text().split("\t")[1])


def read_samples(program: Path, cards: list[Path]) -> Samples:
    keys, counts, times, kernels = [], [], [], []
    numbers: dict[tuple[Path, str, str], int] = {}
    for timings in cards:
        card, *lines = timings.read_text().splitlines()
        *_, cycles, bytes_ = card.split("\t")
        timed = {tuple(fields[:3]): float(fields[3]) for fields in (line.split("\t") for line in lines)}
        command = [str(program), "count", str(LAYERS), f"--timed={timings}", "--range=4"]
        table = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        heading, *rows = (line.split("\t") for line in table.splitlines())
        terms, resources, units = zip(*(column.split(":") for column in heading[3:]), strict=True)
        scales = [*(1e6 / float(bytes_ if unit == "bytes" else cycles) for unit in units[:-1]), 1]
        for row in sorted({tuple(row[:3]): row for row in rows}.values()):
            keys.append(row[:3])
            counts.append([float(count) * scale for count, scale in zip(row[3:], scales, strict=True)])
            times.append(timed[tuple(row[:3])])
            kernels.append(numbers.setdefault((timings, row[0], row[1]), len(numbers)))
    return Samples(
        keys,
        list(terms),
        torch.tensor(counts).double(),
        torch.tensor([int(resource) for resource in resources]),
        torch.tensor(times).double(),
        torch.tensor(kernels),
    )


def read_rates() -> dict[int, list[float]]:
    rows = re.findall(r"\{(\d+), \{(.*?)\}\}", RATES.read_text(), re.S)
    return {int(architecture): [float(rate) for rate in rates.split(",")] for architecture, rates in rows}


def write_rates(all_rates: dict[int, list[float]]) -> None:
    rows = (f"{{{key}, {{{', '.join(f'{rate:.3g}' for rate in rates)}}}}},\n" for key, rates in all_rates.items())
    RATES.write_text(
        "// Written by tools/fit/fit.py: an architecture, and the rate of each term of cost.h.\n" + "".join(rows)
    )


def fit(samples: Samples, importance: torch.Tensor, start: list[float]) -> torch.Tensor:
    """Weighs the error of each time, the order within a kernel, and the loss by choosing as the estimates say."""
    first = torch.tensor(start).double().log()
    logs = first.clone().requires_grad_()
    behind = (samples.times / samples.over_kernels(samples.times, "amin")).log()
    weights = importance / (1 + 2 * behind)
    optimiser = torch.optim.Adam([logs], lr=0.05)
    steps = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1200)
    for _ in range(1200):
        estimates = samples.estimates(logs.exp()).log()
        errors = estimates - samples.times.log()
        relative = errors - samples.over_kernels(errors * weights, "sum") / (
            samples.over_kernels(weights, "sum") + 1e-9
        )
        chances = ((samples.over_kernels(estimates.detach(), "amin") - estimates) / 0.02).exp()
        chances = importance * chances / samples.over_kernels(chances, "sum")
        regret = (behind * chances).sum() / chances.sum()
        # A term that these timings hardly show must not vanish, since it still keeps bad schedules from being tried.
        fading = 2e-4 * (first - logs).relu().square().sum()
        misses = 0.4 * (errors.square() + 0.003).sqrt() + (relative.square() + 0.001).sqrt()
        optimiser.zero_grad()
        ((weights * misses).sum() / weights.sum() + regret + fading).backward()
        optimiser.step()
        steps.step()
    return logs.detach().exp()


def importance_of(name: str) -> float:
    """Real layers count more than random ones, and those that must never get slower count most."""
    return 6 if name.startswith("specs/core/") else 2 if name.startswith("specs/") else 1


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
    architecture = architecture_of(options.timings)
    cards = sorted({options.timings.resolve(), *HERE.resolve().glob("*.tsv")})
    samples = read_samples(program, [card for card in cards if architecture_of(card) == architecture])
    names = [json.loads(line)["name"] for line in LAYERS.read_text().splitlines()]
    lines = torch.tensor([int(key[0]) for key in samples.keys])
    is_spec = torch.tensor([name.startswith("specs/") for name in names])[lines]
    used = is_spec | (lines % 5 != 4)
    importance = used * torch.tensor([importance_of(name) for name in names])[lines]

    all_rates = read_rates()
    rates = fit(samples, importance, all_rates.get(architecture, next(iter(all_rates.values()))))
    write_rates(all_rates | {architecture: rates.tolist()})
    print(", ".join(f"{term} {rate:.3g}" for term, rate in zip(samples.terms, rates.tolist(), strict=True)))
    for title, rows in (("fitted layers", used & ~is_spec), ("fitted specs", is_spec), ("set aside", ~used)):
        if rows.any():
            report(title, samples, rows, rates, names)


if __name__ == "__main__":
    main()
