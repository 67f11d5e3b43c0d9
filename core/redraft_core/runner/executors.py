"""Where a run's cases are played."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from redraft_core.base.provenance import describe_machine
from redraft_core.costs.spending import SpendingMeter
from redraft_core.runner.settings import BatchSettings
from redraft_core.runner.sources import ModelSource
from redraft_core.store.run import Case, Result

PlayCase = Callable[[Case], Awaitable[Result]]
"""Plays or resumes a case, grades it, and stores its result."""


class Work(NamedTuple):
    """What an executor is told of a run."""

    settings: BatchSettings
    folder: Path
    sources: Mapping[str, ModelSource]
    """By role. They start no server, so other machines can use them too."""
    meter: SpendingMeter
    play_here: PlayCase


class Workers(NamedTuple):
    play: PlayCase
    machine: dict[str, Any]
    """As `run.json` records it."""


class Executor(Protocol):
    def open(self, work: Work) -> AbstractAsyncContextManager[Workers]: ...


class InProcess:
    def open(self, work: Work) -> AbstractAsyncContextManager[Workers]:
        return nullcontext(Workers(work.play_here, describe_machine()))
