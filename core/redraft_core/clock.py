"""A case's clock. It stops for whatever is not the agent's doing, such as an outage or a queue."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Clock:
    def __init__(self) -> None:
        self._lap_began = time.monotonic()
        self._deadline = math.inf

    def start(self, seconds_left: float) -> None:
        """Make this the clock of the current asyncio task, and of those that it starts."""
        self._lap_began = time.monotonic()
        self._deadline = self._lap_began + seconds_left
        _current.set(self)

    def lap(self) -> float:
        began, self._lap_began = self._lap_began, time.monotonic()
        return round(max(0.0, self._lap_began - began), 3)


_current: ContextVar[Clock | None] = ContextVar("clock", default=None)


def seconds_left() -> float:
    clock = _current.get()
    return clock._deadline - time.monotonic() if clock else math.inf


def excuse(seconds: float) -> None:
    if clock := _current.get():
        clock._lap_began += seconds
        clock._deadline += seconds


@contextmanager
def stopped() -> Iterator[None]:
    began, hidden = time.monotonic(), _current.set(None)  # So that nesting counts once.
    try:
        yield
    finally:
        _current.reset(hidden)
        excuse(time.monotonic() - began)
