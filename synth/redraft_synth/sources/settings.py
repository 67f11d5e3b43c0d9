"""Settings for making tasks."""

from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from redraft_core.base.errors import suggest
from redraft_core.settings.base import Commas, Names
from redraft_core.settings.traits import Trait
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.sources.collections import COLLECTIONS, collection_named
from redraft_synth.sources.environments.builtin import ENVIRONMENTS, TASKS_EACH
from redraft_synth.sources.environments.splits import HoldOut, SplitShares
from redraft_synth.sources.levels import Level, task_name
from redraft_synth.sources.problems.templates import TEMPLATES
from redraft_synth.sources.tables.builtin import TABLES

BUILTIN_VARIANTS = 4


def is_builtin(source: str) -> bool:
    """A tool task's source ends in its split."""
    return source.partition("/")[0] in (*TABLES, *TEMPLATES, *ENVIRONMENTS)


def _among(known: Collection[str], what: str) -> AfterValidator:
    def check(names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names or ("",):
            if name not in known:
                raise ValueError(f"there is no {what} '{name}'. {suggest(name, known)}")
        return tuple(dict.fromkeys(names))

    return AfterValidator(check)


def _collections(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not collection_named(name):
            raise ValueError(f"there is no collection '{name}'. {suggest(name, COLLECTIONS)}")
    return tuple(dict.fromkeys(names))


CollectionNames = Annotated[Names, AfterValidator(_collections)]


class TaskSettings(AdmissionSettings):
    tables: Annotated[Names, _among(TABLES, "table")] | None = None
    """Built-in tables, such as `iris,wine`. Default: all, unless you name families or
    environments."""
    families: Annotated[Names, _among(TEMPLATES, "family")] | None = None
    """Built-in families of C++ problems, such as `routing,packing`. Default: all, unless you name
    tables or environments."""
    environments: Annotated[Names, _among(ENVIRONMENTS, "environment")] | None = None
    """Built-in tool environments, such as `billing,rooms`."""
    levels: Annotated[
        Annotated[tuple[Level, ...], Commas, Field(min_length=1)] | None, Trait.ADDED
    ] = None
    """How hard the built-in tasks are. Each level that you name gets all variants. Default:
    `hard`."""
    variants: Annotated[PositiveInt, Field(le=1000)] | None = None
    """How many tasks to make from each source. Default: 60 for a tool environment, 4 for other
    built-in sources, and otherwise 1."""
    seed: NonNegativeInt = 0
    """The seed from which the tasks' rows, splits, defects and tests are drawn."""
    hold_out: Annotated[HoldOut | None, Trait.ADDED] = None
    """Tool environments to keep for evaluation alone, by name or as a share such as 0.2. The other
    environments' tasks are divided among the splits `mining`, `selection`, `resft` and `orpo`."""
    split_shares: Annotated[SplitShares, Trait.ADDED] = ()
    """With `--hold-out`, the relative sizes of those splits. Default: `mining=3`, `selection=2`,
    `resft=2` and `orpo=3`."""

    def builtin_tasks(self) -> dict[str, tuple[str, int, Level]]:
        """Each task's source, variant and level. In this order, the first n span the sources."""
        named = [*(self.tables or ()), *(self.families or ()), *(self.environments or ())]
        counts = {
            source: self.variants or (TASKS_EACH if source in ENVIRONMENTS else BUILTIN_VARIANTS)
            for source in named or [*TABLES, *TEMPLATES]
        }
        return {
            task_name(source, n, level): (source, n, level)
            for n in range(max(counts.values()))
            for source, count in counts.items()
            if n < count
            for level in self.levels or ("hard",)
        }
