"""The settings that all tracks share, such as where the data is and which tasks a run takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import NonNegativeInt, PositiveInt

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError, suggest
from redraft_core.base.files import checksum
from redraft_core.loop.settings import LoopSettings
from redraft_core.models.settings import ModelSettings
from redraft_core.runner.settings import BatchSettings, RunnerSettings
from redraft_core.sandbox.settings import SandboxSettings
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.traits import Trait

DATA_ROOT = Path("data")


class Selection(Settings):
    data_root: Annotated[Path, Trait.OPERATIONAL] = DATA_ROOT
    """The folder in which `redraft download` put the benchmarks."""
    data_path: Annotated[Path | None, Trait.OPERATIONAL, Trait.JUDGING] = None
    """The data of one track, if it is not in that folder, such as a file of questions or a
    Frontier-CS checkout."""
    tasks: Annotated[tuple[str, ...], Commas, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM] = ()
    """Take only the tasks with these names, separated by commas."""
    n: Annotated[PositiveInt | None, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM] = None
    """How many tasks of each track to take. Default: all."""
    start_index: Annotated[NonNegativeInt, Trait.VARIES_BY_ARM] = 0
    """How many tasks to skip at the start of each track."""
    shuffle: Annotated[bool, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM] = False
    """Take the tasks in a shuffled order, which is the same every time."""

    def choose(self, track: str, names: Sequence[str]) -> list[str]:
        """The names of the tasks to run, out of all that a track has."""
        for name in self.tasks:
            if name not in names:
                raise UsageError(f"{track} has no task '{name}'. {suggest(name, names)}")
        names = [name for name in names if name in self.tasks or not self.tasks]
        if self.shuffle:
            names.sort(key=checksum)
        if self.start_index >= len(names):
            raise UsageError(
                f"{track} has only {counted(len(names), 'task')}. Lower --start-index."
            )
        return names[self.start_index :][: self.n]


# Groups that are inherited anyway are listed to fix the order of keys, which stored checksums hold.
class TrackSettings(
    BatchSettings, ModelSettings, SandboxSettings, RunnerSettings, Selection, LoopSettings
):
    """A family with further groups lists `BaselineSetting` after them, for the same reason."""
