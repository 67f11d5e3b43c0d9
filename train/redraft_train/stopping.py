"""Turns a termination into a request, which the training answers by saving its step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

NOTICE = "Stopping once this step is saved. Ctrl-C again stops at once."


@contextmanager
def on_termination(request: Callable[[], object]) -> Iterator[None]:
    """Only a second Ctrl-C interrupts, since a scheduler's SIGTERM may arrive by several ways."""
    heard: list[int] = []

    def hear(number: int, frame: object) -> None:
        if number == signal.SIGINT and heard:
            raise KeyboardInterrupt
        if not heard:
            heard.append(number)
            request()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, hear) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
