"""Fits the cost model's rates to timings of schedules, and reports on layers that were set aside.

    python tools/bench/fit/fit.py build --measure     times schedules on this machine's card, and fits
    python tools/bench/fit/fit.py build               fits to the timings that are there

With UPFUSE_PLAN_FOR, a new file of --timings is for that architecture's plans.

layers.jsonl holds random layers from tools/bench/layers.py, the specs of specs/, layers of whole decoders, and random
chains. Every fifth random one is set aside. The card's rates go to compiler/kernels/rates.inc. Timings of other cards
count too, which steadies the rates. A fit favours the untimed schedules that it is wrong about, so --measure times and
fits in rounds, until every choice has been timed.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import torch
from measuring import time_rows, worth_timing
from timings import LAYERS, Card, Table

HERE = Path(__file__).resolve().parent
RATES = HERE.parents[2] / "compiler/kernels/rates.inc"
NAMES = [json.loads(line)["name"] for line in LAYERS.read_text().splitlines()]
COMMON_ENGINES = ("fma", "depthwise", "load", "cudnn")
STEPS, TRIES = 800, 3000
SHARP = 1e-4
# Untimed schedules of each engine that a round can draw from.
RIVALS = 800
CORE_IMPORTANCE = 100
# By how much a spec is taken to lose with a schedule that nobody has timed.
UNTIMED_LOSS = 0.1
# No rate may beat the card's peak. A card's bytes per second are nine tenths of that.
LEAST_RATES = {"multiplies": 1, "library_multiplies": 1, "instructions": 1, "bytes": 0.9, "pass_bytes": 0.9}
# Schedules that spill have no timings, and each that is chosen costs a compile.
LEAST_RATES["spills"] = 0.02


def line_of(key: str) -> int:
    return int(key.partition("\t")[0])


def importance_of(line: int) -> float:
    """Real layers count more than random ones, and those that must never get slower count most."""
    if "/" in NAMES[line]:
        return CORE_IMPORTANCE if NAMES[line].startswith("specs/core/") else 6
    return 0 if line % 5 == 4 else 1


def importances(table: Table) -> torch.Tensor:
    return torch.tensor([importance_of(line_of(key)) for key in table.keys])


def read_rates() -> dict[tuple[int, int, float], list[float]]:
    rows = re.findall(r"\{(\d+), (\d+), (.*?), \{(.*?)\}\}", RATES.read_text())
    return {(int(sm), int(on), float(bytes_)): list(map(float, rates.split(","))) for sm, on, bytes_, rates in rows}


def write_rates(card: Card, rates: torch.Tensor) -> None:
    cards = read_rates() | {(card.architecture, card.timed_on, float(f"{card.bytes_per_second:.3g}")): rates.tolist()}
    heading = RATES.read_text().splitlines()[0]
    rows = (
        f"{{{sm}, {on}, {bytes_:.3g}, {{{', '.join(f'{rate:.3g}' for rate in own)}}}}},"
        for (sm, on, bytes_), own in cards.items()
    )
    RATES.write_text("\n".join([heading, *rows, ""]))


def nearest_rates(card: Card) -> torch.Tensor:
    """As the compiler finds them."""

    def distance(key: tuple[int, int, float]) -> tuple[bool, bool, bool, float]:
        sm, on, bytes_ = key
        other_engines = (sm == 90) != (card.architecture == 90)
        return sm != card.architecture, other_engines, on != card.timed_on, abs(bytes_ - card.bytes_per_second)

    cards = read_rates()
    return torch.tensor(cards[min(cards, key=distance)], dtype=torch.float64)


class Loss:
    """Weighs the error of each time, the order within a kernel, and the loss by choosing as the estimates say."""

    def __init__(self, samples: Table) -> None:
        self.samples, self.importance = samples, importances(samples)
        is_timed, times = ~samples.times.isnan(), samples.times.nan_to_num(1e9)
        behind = (times / samples.over_kernels(times, "amin")).log().where(is_timed, UNTIMED_LOSS)
        self.log_times, self.weights = times.log(), is_timed * self.importance / (1 + 2 * behind)
        # One choice that is far behind is worse than several that are a little.
        self.regrets = behind * (1 + 10 * behind.clamp(max=0.2))

    def __call__(self, log_rates: torch.Tensor, softness: float) -> torch.Tensor:
        over_kernels, weights = self.samples.over_kernels, self.weights
        estimates = self.samples.estimates(log_rates.exp()).log()
        errors = estimates - self.log_times
        relative = errors - over_kernels(errors * weights, "sum") / (over_kernels(weights, "sum") + 1e-9)
        chances = ((over_kernels(estimates.detach(), "amin") - estimates) / softness).exp()
        chances = self.importance * chances / over_kernels(chances, "sum")
        misses = 0.4 * (errors.square() + 0.003).sqrt() + (relative.square() + 0.001).sqrt()
        return (weights * misses).sum() / weights.sum() + (self.regrets * chances).sum() / chances.sum()


def least_logs(samples: Table) -> torch.Tensor:
    return torch.tensor([LEAST_RATES.get(term, 0) for term in samples.terms]).double().log()


def as_written(rates: torch.Tensor) -> torch.Tensor:
    """A fourth digit can decide between two schedules."""
    return torch.tensor([float(f"{rate:.3g}") for rate in rates.tolist()], dtype=torch.float64)


def fit(samples: Table, start: torch.Tensor, pace: float = 0.05) -> torch.Tensor:
    loss, least = Loss(samples), least_logs(samples)
    first = start.log().maximum(least)
    logs = first.clone().requires_grad_()
    optimiser = torch.optim.Adam([logs], lr=pace)
    steps = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    # The choice gets ever sharper, since in the end a hair's breadth decides it.
    for softness in torch.logspace(-1.6, -2.6, STEPS).tolist():
        # A term that these timings hardly show must not vanish, since it still keeps bad schedules from being tried.
        fading = 2e-4 * (first - logs).relu().square().sum()
        optimiser.zero_grad()
        (loss(logs, softness) + fading).backward()
        optimiser.step()
        steps.step()
        logs.data.clamp_(min=least)
    return settle(loss, as_written(logs.exp()), 6 * pace)


def settle(loss: Loss, rates: torch.Tensor, reach: float) -> torch.Tensor:
    """Tries random steps, since a choice that is sharp has no gradient."""
    best, least = loss(rates.log(), SHARP), least_logs(loss.samples)
    for _ in range(TRIES):
        step = reach * torch.randn_like(rates) * (torch.rand_like(rates) < 0.15)
        tried = as_written((rates.log() + step).maximum(least).exp())
        if (value := loss(tried.log(), SHARP)) < best:
            rates, best = tried, value
    return rates


def report(title: str, samples: Table, rates: torch.Tensor) -> None:
    chosen = samples.choices(rates)
    shares = samples.over_kernels(samples.times, "amin") / samples.times
    error = (samples.estimates(rates) / samples.times).log().abs().median()
    print(
        f"{title}: {len(chosen)} kernels, median error {error:.0%}; the choice has "
        f"{shares[chosen].mean():.0%} of the fastest timed schedule's speed, and {shares[chosen].min():.0%} at worst"
    )
    for row in chosen[shares[chosen].argsort()[:3]].tolist():
        line, kind, words = samples.keys[row].split("\t")
        print(f"  {shares[row]:.0%}: {NAMES[int(line)]} {kind}, {words.split()[0]}")


def shared_with(card: Card, other: Card) -> Card:
    """Of another architecture's timings, those of the engines that all have."""
    if other.architecture == card.architecture:
        return other
    return replace(other, times={key: time for key, time in other.times.items() if key.split()[2] in COMMON_ENGINES})


def samples_of(table: Table, others: list[Table]) -> Table:
    """What has been timed, the schedules that the specs might stray to, and other cards' timings."""
    # Cards rank the core pipelines' schedules in opposite orders, and at their weight that would decide.
    others = [other.only(importances(other) < CORE_IMPORTANCE) for other in others]
    return sum(others, table.only(~table.times.isnan() | (importances(table) > 1)))


def measure_and_fit(
    options: argparse.Namespace, card: Card, table: Table, others: list[Table]
) -> tuple[Table, torch.Tensor]:
    """For half of the time the choices' rivals are timed too. Then the rates move ever less, so that they settle."""
    torch.manual_seed(len(card.times))
    start, pace, rates = time.monotonic(), 0.05, nearest_rates(card)
    while True:
        progress = (time.monotonic() - start) / (60 * options.minutes)
        rows = worth_timing(table, rates, error=max(0.0, 0.5 - progress))
        print(f"timing {len(rows)} schedules", flush=True)
        if rows:
            table = time_rows(table, rows, card, options.program)
        if progress > (1 if rows else 0.5):
            return table, rates
        pace *= 1 if progress < 0.5 else 0.5
        rates = fit(samples_of(table, others), rates, pace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--timings", type=Path, default=HERE / "h100.tsv", help="one file for each card")
    parser.add_argument("--measure", action="store_true")
    parser.add_argument("--minutes", type=float, default=20, help="after which --measure starts its last round")
    parser.add_argument("--from", type=int, default=0, dest="first_line", help="the first layer that --measure times")
    options = parser.parse_args()
    torch.manual_seed(0)
    options.program = options.build / "bin/upfuse_schedules"
    if options.measure and not options.timings.exists():
        options.timings.write_bytes(subprocess.check_output([options.program, "card"]))
    card = Card.read(options.timings)
    cards = [Card.read(path) for path in sorted(HERE.glob("*.tsv")) if not path.samefile(card.path)]
    others = [
        Table.of(shared_with(card, other), options.program) for other in cards if other.timed_on == other.architecture
    ]
    table = Table.of(card, options.program, f"--rivals={RIVALS}", f"--from={options.first_line}")
    if options.measure:
        table, rates = measure_and_fit(options, card, table, others)
    else:
        rates = fit(samples_of(table, others), nearest_rates(card))
    write_rates(card, rates)
    print(", ".join(f"{term} {rate:.3g}" for term, rate in zip(table.terms, rates.tolist(), strict=True)))
    own = table.only(~table.times.isnan())
    importance = importances(own)
    groups = {"fitted layers": importance == 1, "fitted specs": importance > 1, "set aside": importance == 0}
    for title, rows in groups.items():
        if rows.any():
            report(title, own.only(rows), rates)


if __name__ == "__main__":
    main()
