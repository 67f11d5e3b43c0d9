"""Task families that users write in Python.

These classes are public. They are separate from the internal ones, so that those can change.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError


@dataclass(frozen=True)
class Tool:
    """A function that the agent may call."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema of an object."""


@dataclass(frozen=True)
class Feedback:
    """What the agent is told of a candidate."""

    text: str
    rank: float | None = None
    """The highest is selected. None marks an invalid candidate."""
    _: KW_ONLY
    stop: bool = False


@dataclass(frozen=True)
class Verdict:
    """The grade of a candidate. No agent sees it."""

    score: float
    """From 0 to 100."""
    _: KW_ONLY
    metric: str | None = None
    value: float | None = None
    """Of the task's own metric."""
    message: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)


class Attempt:
    """One seed of one task. Redraft makes it."""

    def __init__(self, seed: int, workspace: Path | None) -> None:
        self.seed = seed
        self._workspace = workspace

    @property
    def workspace(self) -> Path:
        """A folder of its own, for what it must remember across a resume."""
        if self._workspace is None:
            raise UsageError(
                "`grade` has no workspace: later rounds have changed it. Grade the candidate alone."
            )
        self._workspace.mkdir(exist_ok=True)
        return self._workspace


class Task(ABC):
    """Subclass it for a family of tasks. A task's seeds share the object."""

    track: str | None = None
    """Its name in reports. Unset, the class's."""
    tools: Sequence[Tool] = ()
    """What the agent may call, besides `submit` and `finish`."""
    tools_can_repeat: bool = False
    """Set it if a call that was cut off may be made again. If not, the agent is told."""
    feedback_is_grade: bool = False
    """Set it if both use the same data. Reports then say so."""

    def __init__(self, id: str, brief: str, *, data: object = None, source: str | None = None):
        """
        `data` is whatever feedback and grades depend on, in JSON's types. A run is not resumed
        if it has changed. Tasks of one `source` do not count as independent.
        """
        self.id = id
        self.brief = brief
        self.data: Any = data
        self.source = source or id

    async def call(self, tool: str, arguments: dict[str, Any], attempt: Attempt) -> str:
        """Run one of `tools`, and return what the agent is shown."""
        raise UsageError(f"{type(self).__name__} has tools, and so needs a method `call`.")

    @abstractmethod
    async def feedback(self, candidate: str, attempt: Attempt) -> Feedback:
        """What the agent is told of a candidate, and the rank by which one is selected."""

    @abstractmethod
    async def grade(self, candidate: str, attempt: Attempt) -> Verdict:
        """The score of a candidate that has a rank."""
