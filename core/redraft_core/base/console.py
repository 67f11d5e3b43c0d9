"""The terminal. Progress and notices go to stderr, because stdout is for results."""

import io
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import IO, TYPE_CHECKING

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType
from rich.text import Text

if TYPE_CHECKING:
    from rich.live import Live

LOG_INTERVAL_SECONDS = 20
_stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: str) -> str:
    """`text` without the control characters that could drive a terminal or reverse figures."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "?", text)


def counted(number: int, noun: str) -> str:
    plural = noun.removesuffix("y") + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def output_width() -> int:
    """That of `COLUMNS` or the terminal. A file or a pipe otherwise takes lines of any length."""
    is_limited = sys.stdout.isatty() or "COLUMNS" in os.environ
    return shutil.get_terminal_size().columns if is_limited else 1000


def notify(text: str, style: str | None = None) -> None:
    _stderr.print(printable(text), style=style)


@cache
def notify_once(text: str) -> None:
    notify(text)


@contextmanager
def without_notices() -> Iterator[None]:
    """In this thread alone."""
    with _stderr.capture():
        yield


def notify_styled(parts: Iterable[tuple[str, str]]) -> None:
    _stderr.print(Text.assemble(*((printable(text), style) for text, style in parts)))


def redirect_notices(file: IO[str]) -> None:
    """For a process whose stderr goes to a log file."""
    _stderr.file = file


def stop_on_hang_up() -> None:
    """When the terminal closes, stop printing and end as on SIGTERM. Not under `nohup`."""

    def hang_up(number: int, frame: object) -> None:
        redirect_notices(io.StringIO())
        signal.raise_signal(signal.SIGTERM)

    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, hang_up)


class Screen:
    """Lines at the foot of the terminal, drawn anew in place. Notices and bars go around them."""

    def __init__(self, live: "Live") -> None:
        self._live, self._widths = live, list[int]()

    @property
    def size(self) -> tuple[int, int]:
        """The width and height that the lines may take. The cursor and a bar get a row each."""
        width, height = _stderr.size
        return width, max(1, height - 2)

    def draw(self, lines: Sequence[Text]) -> None:
        # A window that has narrowed has wrapped the last lines, and rich would erase too few rows.
        width = _stderr.width
        wrapped = sum((drawn - 1) // width for drawn in self._widths if drawn)
        erase = Control((ControlType.ERASE_IN_LINE, 2), (ControlType.CURSOR_UP, 1))
        _stderr.control(*[erase] * wrapped)
        self._widths = [line.cell_len for line in lines]
        # The cursor rests on an empty line, where the echo of Ctrl-C cannot wrap.
        self._live.update(Text("\n").join([*lines, Text()]), refresh=True)


@contextmanager
def screen() -> Iterator[Screen | None]:
    """None unless stderr is a terminal that can show one."""
    if not (_stderr.is_interactive and _stderr.is_terminal and _stderr.encoding.startswith("utf")):
        yield None
        return
    from rich.live import Live

    with Live(console=_stderr, auto_refresh=False, redirect_stdout=False) as live:
        yield Screen(live)


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield a function that counts one step, and may take a note on it.

    A terminal shows a bar, and a log gets occasional lines.
    """
    logged = time.monotonic()

    def log(note: str = "") -> None:
        nonlocal done, logged
        done += 1
        if done == total or time.monotonic() - logged > LOG_INTERVAL_SECONDS:
            logged = time.monotonic()
            notify(f"{label}: {done}" + (f"/{total}" if total else "") + (note and f", {note}"))

    if not _stderr.is_terminal:
        yield log
        return
    from rich import progress as bars

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        *(bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()),
        bars.TextColumn("{task.fields[note]}", markup=False),
        console=_stderr,
        redirect_stdout=False,
        transient=total is None,  # It would stay on the screen as if it had not ended.
    ) as bar:
        task = bar.add_task(printable(label), total=total, completed=done, note="")
        yield lambda note="": bar.update(task, advance=1, note=note)
