"""Which benchmarks training data is compared with, and how closely."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from redraft_core.base.errors import suggest
from redraft_core.settings.base import Names, Pairs, Settings, expanded
from redraft_core.settings.traits import Trait
from redraft_tasks.registry import benchmarks, tool_benchmarks
from redraft_tasks.selection import DATA_ROOT

Share = Annotated[float, Field(gt=0, le=1)]


def _known(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in (known := benchmarks() | tool_benchmarks()):
            raise ValueError(f"there is no track '{name}'. {suggest(name, known)}")
    return names


Allowed = Annotated[Names, AfterValidator(_known)]


class Decontamination(Settings):
    max_similarity: Share = 0.35
    """Leave out a task whose text is this similar to a benchmark item's, measured as the cosine of
    their TF-IDF vectors."""
    max_overlap: Share = 0.5
    """Leave out a task that holds this share of a short benchmark item's words. Rare words count
    for more."""
    data_root: Annotated[Path, Trait.OPERATIONAL] = DATA_ROOT
    """The folder in which `redraft download` put the benchmarks that the data is checked
    against."""
    benchmark_data: Annotated[Pairs, Trait.MAY_CHANGE, Trait.LOCAL] = ()
    """Where a benchmark's data is if it is not in that folder, as `TRACK=PATH`."""
    allow_benchmarks: Allowed = ()
    """Benchmarks whose runs and items may be trained on, such as `gaia,hle`. The dataset's card
    records this."""

    @model_validator(mode="after")
    def _tracks_exist(self) -> Self:
        for name in self.benchmark_paths:
            if name in tool_benchmarks():
                raise ValueError(f"{name} is read from its harness, and takes no benchmark_data.")
            if name not in benchmarks():
                raise ValueError(f"there is no track '{name}'. {suggest(name, benchmarks())}")
        return self

    @property
    def benchmark_paths(self) -> dict[str, Path]:
        pairs = (pair.split("=", 1) for pair in self.benchmark_data)
        return {name.lower(): expanded(path) for name, path in pairs}
