"""Where one of a recipe's sets of tasks comes from."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    Field,
)

from redraft_core.settings.base import Commas
from redraft_core.settings.traits import Trait
from redraft_synth.sources.levels import Level
from redraft_synth.sources.settings import CollectionNames, TaskSettings
from redraft_tasks.family import TOOLS, Family
from redraft_tasks.folders.finding import task_folders
from redraft_tasks.registry import family_named


class TaskSource(TaskSettings):
    path: Path | None = None
    """A folder of your own tasks, in place of the built-in ones. They are used as they are, without
    admission."""
    also: Annotated[tuple[Path, ...], Commas] = ()
    """Folders of your own tasks, to use beside the others."""
    collections: Annotated[CollectionNames | None, Trait.ADDED] = None
    """Public collections to make tasks from. Built-in tasks are then made only if you name them."""
    share: Annotated[Annotated[float, Field(gt=0, le=1)] | None, Trait.ADDED] = None
    """The share of the collections' sources that this set takes, and that training then leaves out.
    `train_tasks` takes no share. Default: 0.1."""
    envscaler: Annotated[Path | None, Trait.ADDED] = None
    """The folder of EnvScaler's data, to make tool tasks from. Built-in tasks are then made only if
    you name them."""

    @property
    def collected(self) -> tuple[str, ...]:
        return () if self.path else self.collections or ()

    def builtin_tasks(self) -> dict[str, tuple[str, int, Level]]:
        is_named = self.tables or self.families or self.environments
        return (
            super().builtin_tasks() if is_named or not (self.collections or self.envscaler) else {}
        )

    def folders(self, builtin: Path | None = None) -> list[Path]:
        """`builtin` is where its built-in tasks are made. Without it, only the user's folders."""
        return [folder for folder in (self.path or builtin, *self.also) if folder]

    @property
    def task_families(self) -> set[Family[Any]]:
        """Those of its folders, and that of the environments that it makes tasks of."""
        paths = self.folders()
        found: set[Family[Any]] = {own for path in paths for own in task_folders(path).values()}
        makes_tools = (self.environments or self.envscaler) and not self.path
        return found | ({family_named(TOOLS)} if makes_tools else set())

    @property
    def takes_noise(self) -> bool:
        return any(family.reads("noise") for family in self.task_families)

    @property
    def without_rounds(self) -> Family[Any] | None:
        """A family whose cases are one attempt. It then decides the defaults of the whole run."""
        return next((family for family in self.task_families if not family.has_rounds), None)
