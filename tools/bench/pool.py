"""Processes that hold PyTorch. They compile side by side, and are then asked for times one at a time."""

from __future__ import annotations

import contextlib
import multiprocessing
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from table import Measurement


class Failure(Exception):
    """A worker raised an exception, died or hung."""


def serve(connection: Connection) -> None:
    import worker  # here, so that the parent never loads PyTorch

    while True:
        function, *arguments = connection.recv()
        try:
            answer = getattr(worker, function)(*arguments)
        except Exception as failure:  # not all of PyTorch's exceptions can be pickled
            answer = Failure(" ".join(f"{type(failure).__name__}: {failure}".split())[:400])
        with contextlib.suppress(RuntimeError):  # a CUDA error, which the answer or the next call reports
            worker.leave_card()
        connection.send(answer)


class Worker:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.process: multiprocessing.process.BaseProcess | None = None

    def call(self, *request: str) -> Any:
        if not self.process:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs,))
            self.process.start()
            theirs.close()
        try:
            self.connection.send(request)
            if not self.connection.poll(self.timeout):
                raise Failure(f"no answer in {self.timeout:g} s")
            if isinstance(answer := self.connection.recv(), Failure):
                raise answer
        except (Failure, EOFError, OSError) as failure:
            if "OutOfMemoryError" not in str(failure):  # other CUDA errors outlive their cause
                self.stop()
            raise Failure(str(failure) or "the process died") from None
        return answer

    def stop(self) -> None:
        if self.process:
            self.process.kill()
        self.process = None


class Pool:
    def __init__(self, count: int, timeout: float) -> None:
        self.workers = [Worker(timeout) for _ in range(count)]
        self.homes: dict[tuple[str, str], Worker] = {}

    def warm(self, jobs: list[tuple[str, list[str]]], say: Callable[[str, str], None]) -> None:
        """A job is a spec's file and peers. They stay in one process, where they share cuDNN's tuning."""
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self.workers:
            idle.put(worker)

        def run(path: str, names: list[str]) -> None:
            worker = idle.get()
            for name in names:
                self.homes[path, name] = worker
                try:
                    worker.call("warm", path, name)
                except Failure as failure:
                    say(path, f"{name} is left to the timing pass: {failure}")
            say(path, f"compiled {', '.join(names)}")
            idle.put(worker)

        with ThreadPoolExecutor(len(self.workers)) as threads:
            list(threads.map(lambda job: run(*job), jobs))

    def measure(self, path: str, name: str) -> Measurement:
        worker = self.homes.get((path, name)) or self.homes.get((path, "eager")) or self.workers[0]
        try:
            return worker.call("measure", path, name)
        except Failure as failure:
            return {"status": "failed", "reason": str(failure)}

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()
