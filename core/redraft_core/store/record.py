"""A case's append-only record.

One step is one line, so a kill leaves a record that stops between two steps.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

import msgspec

from redraft_core.base.clock import Clock
from redraft_core.base.errors import UsageError
from redraft_core.base.files import not_through_a_link, write_whole
from redraft_core.store.events import (
    Event,
)
from redraft_core.store.trajectory import Trajectory

EVENTS = "events.jsonl"
_encoder, _decoder = msgspec.json.Encoder(), msgspec.json.Decoder(Event)


def replay(folder: Path, each: Callable[[Event], object] | None = None) -> tuple[Trajectory, int]:
    """The recorded trajectory, and the size of the record without a torn last line."""
    trajectory, size, path = Trajectory(), 0, folder / EVENTS
    if path.exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    break
                try:
                    trajectory.apply(event := _decoder.decode(line))
                except (ValueError, IndexError, RecursionError) as error:
                    raise UsageError(f"{path}, line {number}, is damaged: {error}.") from None
                size += len(line)
                if each:
                    each(event)
    return trajectory, size


class Record:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.clock = Clock()
        self.tool_note = folder / ".tool-seconds"
        self._path = folder / EVENTS
        self.trajectory, self._size = replay(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._may_be_torn = True
        self._file: FileIO | None = None

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        with open(self._path, "ab", buffering=0, opener=not_through_a_link) as self._file:
            yield

    @property
    def round_number(self) -> int:
        """Of the round under way, as the case counts."""
        return self.trajectory.round_number

    def append(self, event: Event) -> None:
        self.write(msgspec.structs.replace(event, seconds=self.clock.lap()))

    def write(self, event: Event) -> None:
        """Without timing the step."""
        if self._file is None or self._file.closed:
            with self.kept_open():
                return self.write(event)
        line = _encoder.encode(event) + b"\n"
        if b"No space left on device" in line or b"Disk quota exceeded" in line:
            _require_room(self.folder)  # A full disk must stop the run, and not fail the agent.
        try:
            if self._may_be_torn:
                self._file.truncate(self._size)
            self._may_be_torn, written = True, 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            error.filename = str(self._path)
            raise
        self._may_be_torn, self._size = False, self._size + written
        self.trajectory.apply(event)
        return None


class BranchRecord(Record):
    """The case's record as one round of a tree sees it: a chain of its ancestors and itself."""

    def __init__(self, case: Record, number: int, ancestors: Trajectory) -> None:
        self._case, self._number, tree = case, number, case.trajectory
        self.folder, self.clock = case.folder, Clock()
        self.tool_note = case.tool_note.with_name(f"{case.tool_note.name}-{number}")
        begun = tree.branches.get(number)
        self.trajectory = ancestors.continued(begun.events if begun else ())
        self.trajectory.seconds = (begun.own if begun else tree).seconds
        self.trajectory.counted_calls = tree.counted_calls

    @property
    def round_number(self) -> int:
        return self._number

    def write(self, event: Event) -> None:
        self._case.write(msgspec.structs.replace(event, round=self._number))
        self.trajectory.apply(event)
        self.trajectory.counted_calls = self._case.trajectory.counted_calls


def _require_room(folder: Path) -> None:
    """Raises if the disk is full. Appending may not, as a line can fit the record's last block."""
    write_whole(probe := folder / ".room", os.urandom(2**20))
    probe.unlink()
