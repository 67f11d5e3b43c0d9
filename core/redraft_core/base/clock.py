"""A case's clock. It stops for whatever is not the agent's doing, such as an outage or a queue."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from redraft_core.base.files import write_whole

NOTE_SECONDS = 10.0


class Clock:
    def __init__(self) -> None:
        self._lap_began = time.monotonic()
        self._deadline = math.inf
        self._stopped_at: float | None = None
        self._may_have_noted = True

    def start(self, seconds_left: float) -> None:
        """Make this the clock of the current asyncio task, and of those that it starts."""
        self._lap_began = time.monotonic()
        self._deadline = self._lap_began + seconds_left
        _current.set(self)

    def lap(self) -> float:
        began, self._lap_began = self._lap_began, time.monotonic()
        return round(1000 * max(0.0, self._lap_began - began)) / 1000  # Quicker than round(x, 3).

    @contextmanager
    def noted_in(self, path: Path) -> Iterator[None]:
        """Keep this lap's time on disk, so that a kill gives no hours for free."""

        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def note() -> None:
            nonlocal timer
            timer = loop.call_later(NOTE_SECONDS, note)
            self._may_have_noted = True
            spent = (self._stopped_at or time.monotonic()) - self._lap_began
            with suppress(OSError):  # The record's next line will tell of a full disk.
                write_whole(path, f"{spent:.3f}".encode())

        if self._may_have_noted:
            path.unlink(missing_ok=True)
            self._may_have_noted = False
        timer = loop.call_later(NOTE_SECONDS, note)
        try:
            yield
        finally:
            timer.cancel()


_current: ContextVar[Clock | None] = ContextVar("clock", default=None)


def seconds_left() -> float:
    clock = _current.get()
    return clock._deadline - time.monotonic() if clock else math.inf


def excuse(seconds: float) -> None:
    if clock := _current.get():
        clock._lap_began += seconds
        clock._deadline += seconds


def charge_noted(path: Path) -> None:
    with suppress(FileNotFoundError, ValueError):
        excuse(-float(path.read_text()))


@contextmanager
def stopped() -> Iterator[None]:
    clock = _current.get()
    if clock is None or clock._stopped_at is not None:
        yield
        return
    clock._stopped_at = began = time.monotonic()
    try:
        yield
    finally:
        clock._stopped_at = None
        excuse(time.monotonic() - began)
