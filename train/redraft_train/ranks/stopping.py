"""Turns a termination into a request, which the training answers by saving its step."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_NOTICE = b"\nStopping. A step under way is saved first. Ctrl-C now stops at once.\n"


@contextmanager
def on_termination(forward: Callable[[], object] = lambda: None) -> Iterator[threading.Event]:
    """Only a second Ctrl-C interrupts, since a scheduler's SIGTERM may arrive by several ways."""
    requested = threading.Event()

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT and requested.is_set():
            raise KeyboardInterrupt
        if not requested.is_set():
            requested.set()
            forward()
            with suppress(OSError):  # Not through the console, whose lock may be held just now.
                os.write(2, _NOTICE)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
