"""A case's clock. It stops for whatever is not the agent's doing, such as an outage or a queue."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from redraft_core.base.files import write_whole

SAVE_SECONDS = 10.0


class Clock:
    def __init__(self) -> None:
        self._lap_began = time.monotonic()
        self._deadline = math.inf
        self._stopped_at: float | None = None
        self._may_have_saved = True
        self._note: Path | None = None
        self._timer: asyncio.TimerHandle | None = None

    def start(self, seconds_left: float) -> None:
        """Make this the clock of the current asyncio task, and of those that it starts."""
        self._lap_began = time.monotonic()
        self._deadline = self._lap_began + seconds_left
        _current.set(self)

    def lap(self) -> float:
        """The seconds since the last lap, less any that were refunded."""
        began, self._lap_began = self._lap_began, time.monotonic()
        return round(1000 * max(0.0, self._lap_began - began)) / 1000  # Quicker than round(x, 3).

    @contextmanager
    def saved_in(self, path: Path) -> Iterator[None]:
        """Keep this lap's time on disk, so that it is still charged after a kill."""
        if self._may_have_saved:
            path.unlink(missing_ok=True)
            self._may_have_saved = False
        self._note = path
        # One timer serves all the laps that begin before it is due. Most are far shorter.
        self._timer = self._timer or asyncio.get_running_loop().call_later(SAVE_SECONDS, self._save)
        try:
            yield
        finally:
            self._note = None

    def _save(self) -> None:
        self._timer = None
        if self._note:
            self._timer = asyncio.get_running_loop().call_later(SAVE_SECONDS, self._save)
            self._may_have_saved = True
            spent = (self._stopped_at or time.monotonic()) - self._lap_began
            with suppress(OSError):  # A full disk is reported when the record is next written.
                write_whole(self._note, f"{spent:.3f}".encode())


_current: ContextVar[Clock | None] = ContextVar("clock", default=None)


def seconds_left() -> float:
    clock = _current.get()
    return clock._deadline - time.monotonic() if clock else math.inf


def refund(seconds: float) -> None:
    """Do not count this time against the current case."""
    if clock := _current.get():
        clock._lap_began += seconds
        clock._deadline += seconds


def charge_saved(path: Path) -> None:
    with suppress(FileNotFoundError, ValueError):
        refund(-float(path.read_text()))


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
        refund(time.monotonic() - began)
