"""Keeps upfuse's own captures of CUDA graphs apart from its waits for the device, which CUDA forbids meanwhile."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

changed = threading.Condition()
waiting: set[object] = set()


@contextmanager
def may_wait() -> Iterator[None]:
    """Many threads may be in here at once."""
    token = object()
    with changed:
        waiting.add(token)
    try:
        yield
    finally:
        with changed:
            waiting.remove(token)
            changed.notify_all()


@contextmanager
def may_capture() -> Iterator[None]:
    with changed:
        changed.wait_for(lambda: not waiting)
        yield
