"""Task families that users write in Python. `Task` is public, and the loop's protocols are not."""

import math
import re
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from inspect import iscoroutinefunction
from numbers import Real
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from redraft_core import protocols
from redraft_core.calls import FINISH, READ_SKILL
from redraft_core.errors import UsageError
from redraft_core.files import checksum, well_formed
from redraft_core.messages import Tool, text_tool
from redraft_core.protocols import JUDGE_ERROR, Ask, Episode, Feedback, Verdict

FAMILY = "custom"
SUBMIT = text_tool("submit", "Hand in a candidate, and get feedback on it.", "candidate")


class Task(ABC):
    """Subclass it for a family of tasks.

    A task's seeds share the object, and a resumed run makes a new one. So what an attempt must
    remember goes into `workspace`: a folder of its own, which may have yet to be made.
    """

    tools: Sequence[Tool] = ()
    """What the agent may call, besides `submit` and `finish`."""
    tools_can_repeat: bool = False
    """Set it if a call that a kill cut off may be made again. If not, the agent is told."""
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

    async def call(self, tool: str, arguments: dict[str, Any], workspace: Path) -> str:
        """Run one of `tools`, and return what the agent is shown."""
        raise UsageError(f"{type(self).__name__} has tools, and so needs a method `call`.")

    @abstractmethod
    async def feedback(self, candidate: str, workspace: Path) -> Feedback:
        """What the agent is told of a candidate, and the rank by which one is selected."""

    @abstractmethod
    async def grade(self, candidate: str) -> Verdict:
        """The score of a candidate that has a rank, from 0 to 100. No agent sees it."""


def for_the_loop(tasks: Sequence[Task]) -> dict[str, protocols.Task]:
    """By id."""
    for task in tasks:
        if not isinstance(task, Task):
            raise UsageError(f"A {type(task).__name__} is not a redraft.Task.")
        for method in ("call", "feedback", "grade"):
            if not iscoroutinefunction(getattr(task, method)):
                raise UsageError(f"{type(task).__name__}.{method} must be an `async def`.")
        if not hasattr(task, "source"):
            raise UsageError(f"{type(task).__name__} must call super().__init__(id, brief).")
        if not (isinstance(task.id, str) and re.fullmatch(r"\w[\w.-]{0,99}", task.id)):
            raise UsageError(
                f"The id {task.id!r} cannot name a folder. Use text of up to 100 letters, digits, "
                "`.`, `_` and `-`."
            )
    for name, count in Counter(task.id.casefold() for task in tasks).items():
        if count > 1:
            raise UsageError(f"{count} tasks have the id '{name}'.")
    return {task.id: _InTheLoop(task) for task in tasks}


class _InTheLoop(protocols.Task):
    family = FAMILY
    submit = SUBMIT

    def __init__(self, task: Task) -> None:
        self._task = task
        self.id, self.source, self.brief = task.id, str(task.source), task.brief
        self.tools, self.feedback_is_grade = tuple(task.tools), task.feedback_is_grade
        self.tools_can_repeat = task.tools_can_repeat
        if not (isinstance(task.brief, str) and task.brief.strip()):
            raise UsageError(f"The brief of task {task.id} must be text.")
        names = Counter(tool.name for tool in (*self.tools, SUBMIT, FINISH, READ_SKILL))
        if taken := [name for name, count in names.items() if count > 1]:
            raise UsageError(f"Task {task.id}: the tool name '{taken[0]}' is taken.")
        try:
            self.checksum = checksum([task.brief, task.data])
        except TypeError as error:
            raise UsageError(f"The data of task {task.id} must fit into JSON: {error}.") from None
        self.prompts = checksum([self.tools, SUBMIT])

    def open(self, folder: Path, ask: Ask) -> Episode:
        return _Attempt(self._task, folder / "workspace")


class _Attempt(Episode):
    """Checks what users' code returns, since a record must read back as it was written."""

    def __init__(self, task: Task, workspace: Path) -> None:
        self._task, self._workspace = task, workspace

    async def reset(self) -> None:
        if self._workspace.exists():
            shutil.rmtree(self._workspace)

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        shown = await self._task.call(tool, arguments, self._workspace)
        if not isinstance(shown, str):
            raise self._mistake("call", "text")
        return well_formed(shown)

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        given = await self._task.feedback(candidate, self._workspace)
        if not isinstance(given, Feedback) or not (given.rank is None or _is_finite(given.rank)):
            raise self._mistake("feedback", "a Feedback whose rank is a finite number or None")
        return self._as_stored("feedback", structs.replace(given, stop=bool(given.stop)))

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        given = await self._task.grade(candidate)
        if not (isinstance(given, Verdict) and _is_finite(given.score) and 0 <= given.score <= 100):
            raise self._mistake("grade", "a Verdict with a score from 0 to 100")
        if given.status == JUDGE_ERROR:
            raise self._mistake("grade", "a real grade, or else raise redraft.Failure")
        return self._as_stored("grade", given)

    def _as_stored(self, method: str, value: Any) -> Any:
        try:
            # NumPy's numbers become plain ones.
            written = msgspec.json.encode(value, enc_hook=lambda number: number.item())
            return msgspec.json.decode(written, type=type(value))
        except (AttributeError, TypeError, ValueError) as error:
            raise self._mistake(method, f"fields of the stated types ({error})") from None

    def _mistake(self, method: str, wanted: str) -> UsageError:
        name = f"{type(self._task).__name__}.{method}"
        return UsageError(f"On task {self._task.id}, {name} must return {wanted}.")


def _is_finite(number: object) -> bool:
    return isinstance(number, Real) and math.isfinite(number)
