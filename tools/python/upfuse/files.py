"""Writes a file so that a failure leaves the old one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_same_file(a: Path, b: Path) -> bool:
    """Also for files that do not exist yet."""
    return a.samefile(b) if os.path.exists(a) and os.path.exists(b) else os.path.realpath(a) == os.path.realpath(b)


@contextmanager
def staged(path: Path, text: str) -> Iterator[None]:
    """The file gets the text when the block succeeds. If it cannot be written, the block does not start."""
    if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
        with path.open("w", encoding="utf-8") as stream:
            yield
            stream.write(text)
        return
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(".tmp", "upfuse-", target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_text(text, encoding="utf-8")
        if target.exists():
            shutil.copymode(target, draft)
        yield
        draft.replace(target)
