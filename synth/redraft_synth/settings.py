"""Settings for making tasks and datasets."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from redraft_core.config import Settings, split_commas
from redraft_core.errors import suggest
from redraft_synth.tables.builtin import TABLES


class TaskSettings(Settings):
    tables: Annotated[tuple[str, ...], BeforeValidator(split_commas)] = tuple(TABLES)
    """Built-in tables to use, such as iris,wine. `redraft list` shows them."""
    variants: Annotated[PositiveInt, Field(le=1000)] = 4
    """Tasks for each table, each with its own rows, split and defects."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Seed for the rows, splits and defects."""

    @field_validator("tables")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names or ("",):
            if name not in TABLES:
                raise ValueError(f"there is no table '{name}'. {suggest(name, TABLES)}")
        return tuple(dict.fromkeys(names))


class DatasetSettings(Settings):
    min_score: Annotated[float, Field(ge=0, le=100)] = 10
    """Keep a trajectory only if its selected candidate's grade is at least this."""
    validation_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of sources held out for validation."""
