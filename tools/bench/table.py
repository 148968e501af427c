"""The benchmark's results as a Markdown table."""

from __future__ import annotations

import statistics
from typing import Any

# A measurement has "ms", or else a "status" and perhaps a "reason".
Measurement = dict[str, Any]
Row = dict[str, Measurement]


def time_cell(measurement: Measurement) -> str:
    return f"{measurement['ms']:.3f}" if "ms" in measurement else str(measurement.get("status", "-"))


def mean_cell(ratios: list[float], rows: int) -> str:
    if not ratios:
        return "-"
    return f"{statistics.geometric_mean(ratios):.2f}x" + (f" ({len(ratios)} of {rows})" if len(ratios) < rows else "")


def markdown(rows: dict[str, Row], peers: list[str], columns: list[str]) -> str:
    """Eager, the best of the peers, then each column with its speed-up over that peer."""
    ratios: dict[str, list[float]] = {name: [] for name in ("eager", *columns)}
    lines = [["pipeline", "eager", "best PyTorch peer", *columns], ["---", *["---:"] * (2 + len(columns))]]
    for spec, row in rows.items():
        timed = sorted((row[name]["ms"], name) for name in peers if "ms" in row.get(name, {}))
        best = f"{timed[0][0]:.3f} ({timed[0][1]})" if timed else "-"
        if missing := [name for name in peers if "ms" not in row.get(name, {})]:
            best += f", without {', '.join(missing)}"
        cells = {}
        for name, column in ratios.items():
            cells[name] = time_cell(row.get(name, {}))
            if timed and "ms" in row.get(name, {}):
                column.append(timed[0][0] / row[name]["ms"])
                cells[name] += f" ({column[-1]:.2f}x)"
        lines.append([spec, cells.pop("eager"), best, *cells.values()])
    means = [mean_cell(column, len(rows)) for column in ratios.values()]
    lines.append(["geometric mean", means[0], "1.00x", *means[1:]])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
