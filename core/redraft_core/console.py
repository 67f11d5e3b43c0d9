"""The terminal. Progress and notices go to stderr, because stdout is for results."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_INTERVAL_SECONDS = 20
_stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: str) -> str:
    """`text` without the control characters that could drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def table_console() -> Console:
    """Wide enough for any table: a wrapped line is better than a number cut short."""
    return Console(markup=False, emoji=False, highlight=False, width=1000)


def say(text: str) -> None:
    _stderr.print(printable(text))


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function that counts one step: a bar on a terminal, occasional lines in a log."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, TimeRemainingColumn(), console=_stderr, redirect_stdout=False)
    task = bar.add_task(printable(label), total=total, completed=done)
    logged = time.monotonic()

    def log() -> None:
        nonlocal done, logged
        done += 1
        if done == total or time.monotonic() - logged > LOG_INTERVAL_SECONDS:
            logged = time.monotonic()
            say(f"{label}: {done}" + (f"/{total}" if total else ""))

    if _stderr.is_terminal:
        with bar:
            yield lambda: bar.advance(task)
    else:
        yield log
