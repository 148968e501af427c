"""Spec files with their batch, dtype or layout changed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

Spec = dict[str, Any]


def load(path: str | Path, batch: int | None = None, **overrides: str) -> Spec:
    """`batch` replaces the first axis of every input, or the size that `dims` gives it."""
    spec: Spec = {"name": Path(path).stem} | yaml.safe_load(Path(path).read_text(encoding="utf-8-sig")) | overrides
    for shape in spec["inputs"].values() if batch else ():
        if isinstance(shape[0], str):
            spec["dims"][shape[0]] = batch
        else:
            shape[0] = batch
    return spec


def save(spec: Spec, path: Path) -> str:
    path.write_text(yaml.safe_dump(spec, sort_keys=False))
    return str(path)
