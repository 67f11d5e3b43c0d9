"""Where a command's work goes, and how its result is printed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, count
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft_core.base.console import notify, printable
from redraft_core.base.errors import UsageError
from redraft_core.base.files import LOCK, checksum, claim, write_whole

RUNS = Path("runs")

SavePath = Annotated[
    Path | None, Parameter(help="The folder to write to, or to resume. Default: `runs/TIMESTAMP`.")
]
Json = Annotated[bool, Parameter(help="Print the result as JSON.", show_default=False)]
DryRun = Annotated[bool, Parameter(help="Print the settings, and run nothing.", show_default=False)]


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode(), flush=True)


def print_result(as_json: bool, value: object, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(printable(text), flush=True)


@contextmanager
def output_folder(save_path: Path | None, *command: object, runs: Path = RUNS) -> Iterator[Path]:
    """`save_path`, or a new folder in `runs`, which the same `command` reuses until it finishes."""
    if save_path:
        yield save_path
        return
    bookmark = runs / ".unfinished" / checksum(repr(command))
    if bookmark.exists() and (runs / bookmark.read_text()).exists():
        folder = runs / bookmark.read_text()
        notify(f"Resuming {folder}.")
    else:
        folder = _new_folder(runs)
        write_whole(bookmark, folder.name.encode())
    try:
        yield folder
    except UsageError:
        with suppress(OSError):  # Only an empty folder goes.
            if [path.name for path in folder.iterdir()] == [LOCK]:
                with claim(folder):
                    (folder / LOCK).unlink()
            folder.rmdir()
            bookmark.unlink()
        raise
    bookmark.unlink(missing_ok=True)


def _new_folder(runs: Path) -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = chain([stamp], (f"{stamp}-{n}" for n in count(1)))
    while True:
        with suppress(FileExistsError):
            folder = runs / next(names)
            folder.mkdir(parents=True)
            return folder
