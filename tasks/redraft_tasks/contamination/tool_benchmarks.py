"""Checks tool tasks and skills against the tool benchmarks that are installed."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.loop.task import Task
from redraft_tasks.registry import family_named, tool_benchmarks

if TYPE_CHECKING:
    from redraft_tasks.contamination.tool_index import ToolIndex

ALLOWED, NOT_INSTALLED = "allowed, so not checked", "not installed, so not checked"


class ToolBenchmarks:
    def __init__(self, allowed: Collection[str] = ()) -> None:
        specs = tool_benchmarks()
        places = {name: spec.installed_at() for name, spec in specs.items() if name not in allowed}
        installed = tuple((name, place) for name, place in places.items() if place)
        self._index: ToolIndex | None
        read, self._index = _read(installed) if installed else ({}, None)
        self.checked = {name: NOT_INSTALLED if name in places else ALLOWED for name in specs} | read
        """What was at hand, for each benchmark."""

    def by_content(self, said: Iterable[str], tools: Iterable[Mapping[str, Any]]) -> str | None:
        """`said` has the user's messages."""
        if not self._index:
            return None
        return self._index.by_tools(tools) or next(
            filter(None, map(self._index.by_request, said)), None
        )

    def by_task(self, task: Task) -> str | None:
        return self.by_content([task.brief], (tool.to_openai() for tool in task.tools))

    def by_skill(self, skill: str, task: Task) -> str | None:
        """`task` is any of the skill's environment."""
        own = [tool.name for tool in task.tools]
        return self._index.by_skill(skill, own) if self._index else None

    def refuse_skills(self, skills: Sequence[str], task: Task, library: Path, key: str) -> None:
        """For a library that may have been mined unchecked. `key` names `allow_benchmarks`."""
        for skill in skills:
            if match := self.by_skill(skill, task):
                raise UsageError(
                    f"A skill in {library} matches {match}: {skill[:80]!r}. Remove it, or if you "
                    f"will not report that benchmark, name it in {key}."
                )


def describe_checked(checked: Mapping[str, str]) -> str:
    listed = ", ".join(f"{track} ({what})" for track, what in checked.items())
    return f"Checked against benchmarks: {listed}."


@lru_cache(maxsize=1)  # Several stages of a recipe ask, and a harness takes seconds to load.
def _read(installed: tuple[tuple[str, Path], ...]) -> tuple[dict[str, str], "ToolIndex"]:
    from redraft_tasks.contamination.tool_index import ToolIndex  # scikit-learn takes a second.

    names = [name for name, _ in installed]
    specs = [tool_benchmarks()[name] for name in names]
    notify(f"Reading the tasks of {', '.join(names)}, to check against.")
    with ThreadPoolExecutor() as pool:  # The caller's thread may have an event loop running.
        reading = (family_named(spec.family).tool_texts(spec) for spec in specs)
        found = dict(zip(names, pool.map(asyncio.run, reading), strict=True))
    checked = {
        name: counted(len({text.id for text in texts}), "task")
        + (f"; not checked, as they did not load: {', '.join(lost)}" if lost else "")
        for name, (texts, lost) in found.items()
    }
    return checked, ToolIndex({name: texts for name, (texts, _) in found.items()})
