"""A folder's task on disk: `task.json`, and in `files` the copy that everything starts from."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from msgspec import Struct

from redraft_core.base.files import FORMAT, read_json, write_json

FILES = "files"
QUICK_SECONDS = 20


def noise_of(values: Sequence[float]) -> float:
    """A standard deviation that one disturbed run does not inflate."""
    middle = median(values)
    return 1.4826 * median(abs(value - middle) for value in values)


class Spec(Struct, frozen=True, kw_only=True):
    """What the user asked for."""

    folder: str
    run: str
    metric: str
    is_lower_better: bool
    goal: str | None = None
    edit: tuple[str, ...] = ()
    holdout: str | None = None
    leave_out: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    repeats: int = 8

    def gain(self, start: float, value: float) -> float:
        return start - value if self.is_lower_better else value - start

    def points(self, start: float, value: float) -> float:
        """The gain in percent of the larger figure: 50 for half the time, or twice the speed."""
        gain, scale = self.gain(start, value), abs(start) or 1
        moves_away_from_zero = self.gain(0, start) >= 0
        return 100 * gain / (scale + max(gain, 0) if moves_away_from_zero else scale)


class Snapshot(Struct, kw_only=True):
    """What became of the folder's contents. Paths are relative to it, unless they lie outside."""

    checksum: str
    prefix: str
    """The folder's path in its git repository. `git apply` skips paths that lack it."""
    environments: list[str]
    """Virtual or conda environments. The first is active."""
    ignored: list[str]
    """Copied, but never part of a candidate."""
    read_only: list[str]
    held_out: list[str] = []
    """Shown to the holdout command alone."""
    left_out: list[str]
    """Keys, and what the user named."""
    emptied: list[str]
    """Folders of build products, which the command must make again."""
    measure: list[str]
    """What the commands name, and the code that prints or checks the metric."""
    imported: list[str]
    """The measure's imports from outside the folder."""


class Start(Struct, kw_only=True):
    """How the files measure before any change."""

    values: list[float]
    seconds: float
    """What a whole run of the command takes."""
    prints_once: bool
    written: list[str]
    """The files that the commands themselves make or change."""
    holdout: float | None
    holdout_seconds: float

    @property
    def value(self) -> float:
        return median(self.values)

    @property
    def margin(self) -> float:
        """A round's figure that is this near the start's tells nothing."""
        return 2 * noise_of(self.values)

    @property
    def is_repeated(self) -> bool:
        """A round measures a noisy command several times, if it is quick."""
        return len({*self.values}) > 1 and self.seconds < QUICK_SECONDS


class _Task(Struct, kw_only=True):
    format: int = FORMAT
    spec: Spec
    snapshot: Snapshot
    start: Start


def read_task(folder: Path) -> tuple[Spec, Snapshot, Start]:
    task = read_json(folder / "task.json", _Task)
    return task.spec, task.snapshot, task.start


def write_task(folder: Path, spec: Spec, snapshot: Snapshot, start: Start) -> None:
    write_json(folder / "task.json", _Task(spec=spec, snapshot=snapshot, start=start))
