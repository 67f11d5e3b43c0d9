"""Settings for making tasks."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from redraft_core.base.errors import suggest
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.traits import Trait
from redraft_synth.environments.builtin import ENVIRONMENTS, TASKS_EACH
from redraft_synth.levels import Level, task_name
from redraft_synth.problems.families import FAMILIES
from redraft_synth.tables.builtin import TABLES

Points = Annotated[float, Field(ge=0, le=100)]
Names = Annotated[tuple[str, ...], Commas]
BUILTIN_VARIANTS = 4


def expanded(path: str) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)


def is_builtin(source: str) -> bool:
    """A tool task's source ends in its split."""
    return source.partition("/")[0] in (*TABLES, *FAMILIES, *ENVIRONMENTS)


def _among(known: Collection[str], what: str) -> AfterValidator:
    def check(names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names or ("",):
            if name not in known:
                raise ValueError(f"there is no {what} '{name}'. {suggest(name, known)}")
        return tuple(dict.fromkeys(names))

    return AfterValidator(check)


class AdmissionSettings(Settings):
    min_gap: Points = 10
    """Points by which the reference must beat the baseline, in feedback and in grade."""
    max_garbage: Points = 2
    """The most that an empty or garbage candidate may score."""
    repeats: Annotated[int, Field(ge=2, le=100)] = 3
    """How often the reference is run."""
    max_spread: Points = 1
    """Points by which those runs may differ."""
    max_column_score: Annotated[float, Field(gt=0)] = 98
    """The score at which a single column is taken to give the label away. Above 100, no check."""


class TaskSettings(AdmissionSettings):
    tables: Annotated[Names, _among(TABLES, "table")] | None = None
    """Built-in tables, such as iris,wine. Default: all, unless --families is given."""
    families: Annotated[Names, _among(FAMILIES, "family")] | None = None
    """Built-in problem families, such as routing,packing. Default: all, unless --tables is."""
    environments: Annotated[Names, _among(ENVIRONMENTS, "environment")] | None = None
    """Built-in tool environments, such as billing,rooms. Default: none."""
    levels: Annotated[
        Annotated[tuple[Level, ...], Commas, Field(min_length=1)] | None, Trait.ADDED
    ] = None
    """Of the built-in tasks: easy, medium or hard. Each gets all variants. Default: hard."""
    variants: Annotated[PositiveInt, Field(le=1000)] | None = None
    """Tasks for each source. Default: 60 for tool environments, 4 if built in, and otherwise 1."""
    seed: NonNegativeInt = 0
    """Seed for rows, splits, defects and tests."""

    def builtin_tasks(self) -> dict[str, tuple[str, int, Level]]:
        """Each task's source, variant and level. In this order, the first n span the sources."""
        named = [*(self.tables or ()), *(self.families or ()), *(self.environments or ())]
        counts = {
            source: self.variants or (TASKS_EACH if source in ENVIRONMENTS else BUILTIN_VARIANTS)
            for source in named or [*TABLES, *FAMILIES]
        }
        return {
            task_name(source, n, level): (source, n, level)
            for n in range(max(counts.values()))
            for source, count in counts.items()
            if n < count
            for level in self.levels or ("hard",)
        }
