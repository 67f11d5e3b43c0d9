"""Adapts users' `redraft.Task` objects to the loop, and checks what their code returns."""

import asyncio
import json
import math
import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from inspect import iscoroutinefunction
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import fastjsonschema
import msgspec

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import checksum, filling, well_formed
from redraft_core.chat.messages import Tool, text_tool
from redraft_core.chat.replies import Ask
from redraft_core.loop.calls import FINISH, READ_SKILL, coerce_types
from redraft_core.loop.task import BadCall, Episode, Fork, RoundRules, Task, TaskInfo
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.families.custom import api

FAMILY = "custom"
SUBMIT = text_tool("submit", "Hand in a candidate, and get feedback on it.", "candidate")
T = TypeVar("T")


def by_track(tasks: Sequence[api.Task]) -> dict[str, dict[str, Task]]:
    """The adapted tasks by track, and within each track by id."""
    tracks: dict[str, dict[str, Task]] = {}
    for task in tasks:
        if not isinstance(task, api.Task):
            is_name = isinstance(task, str | PathLike)
            fix = " Give one track or folder, not a list." if is_name else ""
            raise UsageError(f"A {type(task).__name__} is not a redraft.Task.{fix}")
        for method in ("call", "feedback", "grade"):
            if not iscoroutinefunction(getattr(task, method)):
                raise UsageError(f"{type(task).__name__}.{method} must be an `async def`.")
        if not hasattr(task, "source"):
            raise UsageError(f"{type(task).__name__} must call super().__init__(id, brief).")
        for name in (task.id, track := task.track or type(task).__name__):
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,99}", name)):
                raise UsageError(
                    f"{name!r} cannot name a folder. For an id or a track, use text of up to 100 "
                    "letters, digits, `.`, `_` and `-`."
                )
        tracks.setdefault(track, {})[task.id] = TaskAdapter(task)
    for name, count in Counter(task.id.casefold() for task in tasks).items():
        if count > 1:
            raise UsageError(
                f"{count} tasks have the id '{name}'. Give each its own; upper and lower case "
                "count as the same."
            )
    return tracks


@cache
def _validator(schema: str) -> Callable[[Any], Any]:
    validate: Callable[[Any], Any] = fastjsonschema.compile(json.loads(schema))
    return validate


class TaskAdapter(Task):
    submit = SUBMIT

    def __init__(self, task: api.Task) -> None:
        self.wrapped, self.brief = task, task.brief
        self.rules = RoundRules(checks_arguments=True, tools_can_repeat=bool(task.tools_can_repeat))
        if not (isinstance(task.brief, str) and task.brief.strip()):
            raise UsageError(f"The brief of task {task.id} must be text.")
        try:
            data = checksum([task.brief, task.data])
        except TypeError as error:
            raise UsageError(f"The data of task {task.id} must fit into JSON: {error}.") from None
        try:
            self.tools = [Tool(t.name, t.description, dict(t.parameters)) for t in task.tools]
            self._validators = {
                t.name: (t, _validator(json.dumps(t.parameters))) for t in self.tools
            }
        except (AttributeError, TypeError, ValueError) as error:
            wanted = "a list of redraft.Tool, each with a JSON schema"
            raise UsageError(f"The tools of task {task.id} must be {wanted}: {error}.") from None
        names = Counter(tool.name for tool in (*self.tools, SUBMIT, FINISH, READ_SKILL))
        if taken := [name for name, count in names.items() if count > 1]:
            raise UsageError(
                f"Task {task.id}: the tool name '{taken[0]}' is taken, by another of its tools or "
                "by one of Redraft's. Rename it."
            )
        self.info = TaskInfo(
            task.id,
            FAMILY,
            source=str(task.source),
            checksum=data,
            prompts=checksum([tool.to_openai() for tool in (*self.tools, SUBMIT)]),
            feedback_is_grade=bool(task.feedback_is_grade),
        )

    def open(self, folder: Path, ask: Ask) -> Episode:
        return EpisodeAdapter(self, folder / "workspace")

    def validated(self, name: str, arguments: dict[str, Any]) -> Any:
        """Types are coerced only if the arguments are invalid as they are. Raises BadCall."""
        tool, validate = self._validators[name]
        with suppress(fastjsonschema.JsonSchemaValueException):
            return validate(arguments)
        try:
            return validate(coerce_types(tool, arguments))
        except fastjsonschema.JsonSchemaValueException as error:
            raise BadCall(f"Not run: {error.message.replace('data', 'arguments', 1)}.") from None


class EpisodeAdapter(Episode):
    def __init__(self, task: TaskAdapter, workspace: Path) -> None:
        self._task, self._workspace = task, workspace

    def attach(self, trajectory: Trajectory, seed: int) -> None:
        self._attempt = api.Attempt(seed, self._workspace)

    async def reset(self) -> None:
        if self._workspace.exists():
            shutil.rmtree(self._workspace)

    async def restore(self, fork: Fork) -> None:
        if not fork.folder.exists():
            with filling(fork.folder) as copy:
                if fork.parent:
                    await asyncio.to_thread(_copy_files, fork.parent, copy)
        self._workspace = fork.folder / "workspace"
        self._attempt = api.Attempt(self._attempt.seed, self._workspace)

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        arguments = self._task.validated(tool, arguments)
        shown = await self._task.wrapped.call(tool, arguments, self._attempt)
        if not isinstance(shown, str):
            raise self._mistake("call", "text")
        return well_formed(shown)

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        given = await self._task.wrapped.feedback(candidate, self._attempt)
        rank = given.rank if isinstance(given, api.Feedback) else math.nan
        if not (rank is None or _is_finite(rank)):
            raise self._mistake("feedback", "a Feedback whose rank is a finite number or None")
        return self._stored("feedback", Feedback, vars(given) | {"stop": bool(given.stop)})

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        given = await self._task.wrapped.grade(candidate, api.Attempt(self._attempt.seed, None))
        score = given.score if isinstance(given, api.Verdict) else math.nan
        if not _is_finite(score):  # JSON cannot hold it. The runner checks the range.
            raise self._mistake("grade", "a Verdict with a score from 0 to 100")
        return self._stored("grade", Verdict, vars(given) | {"status": "ok"})

    def _stored(self, method: str, kind: type[T], fields: dict[str, Any]) -> T:
        """Round-trip through JSON, since a record must read back as it was written."""
        try:
            # NumPy's numbers become plain ones.
            written = msgspec.json.encode(fields, enc_hook=lambda number: number.item())
            return msgspec.json.decode(written, type=kind)
        except (AttributeError, TypeError, ValueError) as error:
            raise self._mistake(method, f"fields of the stated types ({error})") from None

    def _mistake(self, method: str, wanted: str) -> UsageError:
        name = f"{type(self._task.wrapped).__name__}.{method}"
        return UsageError(f"On task {self._task.info.id}, {name} must return {wanted}.")


def _copy_files(source: Path, target: Path) -> None:
    """Not by `cp`, since these tasks also run on macOS and Windows."""
    try:
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    except OSError as error:
        raise Failure("storage", f"{source} could not be copied: {str(error)[:300]}") from None


def _is_finite(number: object) -> bool:
    return isinstance(number, Real) and math.isfinite(number)
