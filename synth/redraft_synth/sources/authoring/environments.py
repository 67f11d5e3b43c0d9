"""A teacher writes an environment and its tasks for a list of tools. Only tested tools are kept."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from redraft_core.base.console import notify
from redraft_core.base.files import as_json, checksum, read_text, write_whole
from redraft_core.chat.messages import Tool
from redraft_core.settings.base import Settings
from redraft_core.store.outcomes import Feedback
from redraft_core.store.run import Case, Result
from redraft_synth.admission.checks import admit
from redraft_synth.admission.drafts import Draft, Files, plain_files
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.sources.authoring.assignment import PROMPTS, Assignment, read_written, try_folder
from redraft_synth.sources.environments.files import tool_task_files
from redraft_tasks.admission import TaskRejected, reject_if_malformed
from redraft_tasks.families.tools.environments.workers import EnvironmentWorkers
from redraft_tasks.families.tools.folder import CODE, TOOLS, ToolSpec, read_tools
from redraft_tasks.families.tools.mcp.servers import WrittenTask
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.json_text import parse_value
from redraft_tasks.workspace.workspace import give_to_sandbox_user

TESTS, TASKS, ABOUT, DROPPED = "tests.py", "tasks.json", "about.md", "dropped.txt"


class _Task(WrittenTask):
    state: dict[str, Any]
    solution: list[dict[str, Any]]


class _Tasks(Settings):
    tasks: list[_Task]


class FromToolList(Assignment):
    def __init__(
        self,
        path: Path,
        count: int,
        home: Path,
        resources: TaskResources,
        settings: AdmissionSettings,
    ) -> None:
        name = re.sub(r"[^\w-]", "_", path.stem)[:60]
        super().__init__(name, name, resources, settings)
        self._listed, self._count = read_tools(path), count
        self.info.checksum = checksum(self._listed)
        given = home / f"{name}-{self.info.checksum}"
        write_whole(given / TOOLS, as_json(self._listed))
        give_to_sandbox_user(given)
        self.shown = {"given": given}
        self._set_brief("from_tool_list", count=count)

    async def complete(self, written: dict[str, Path]) -> Files:
        """A folder for each task."""
        code, tests, about, listed = read_written(written, CODE, TESTS, ABOUT, TASKS).values()
        with reject_if_malformed():
            tasks = _Tasks.parse({"tasks": parse_value(listed, TASKS)}, TASKS).tasks
        problems = {tool.name: await self._problem(tool, code, tests) for tool in self._listed}
        dropped = "\n".join(f"{name}: {why}" for name, why in problems.items() if why)
        if not (kept := [tool for tool in self._listed if not problems[tool.name]]):
            raise TaskRejected("no_tool_passed", dropped)
        files: dict[str, Any] = {DROPPED: dropped}
        for number, task in enumerate(tasks[: self._count]):
            spec = {"source": self.info.source, "about": about.strip(), "request": task.request}
            spec["credit"] = f"Written by the model {self.resources.workspaces.settings.model}"
            own = tool_task_files(
                number, spec, kept, task.checks, task.solution, (code, task.state)
            )
            files |= {f"{number:03}-{self.info.source}/{name}": text for name, text in own.items()}
        return files

    async def judge(self, folder: Path) -> Feedback:
        decided = {t.name: await admit(t, self.resources, self.settings) for t in _tasks_in(folder)}
        rejected = {name: each for name, each in decided.items() if each.reason}
        admitted, dropped = len(decided) - len(rejected), read_text(folder / DROPPED)
        facts = {"admitted": admitted, "count": self._count, "dropped": dropped}
        text = PROMPTS("environment_decided", rejected=list(rejected.items())[:10], **facts)
        tools_kept = 1 - len(dropped.splitlines()) / len(self._listed)
        is_whole = admitted == self._count and not dropped
        return Feedback(text, admitted + tools_kept / 2 if admitted else None, stop=is_whole)

    def drafts(self, case: Case, result: Result) -> Iterator[Draft]:
        """The tasks of the try in which most were admitted."""
        best = result.rounds[-1].selected if result.rounds else None
        folder = try_folder(case.folder, best or len(result.rounds))
        if not _tasks_in(folder):
            yield from super().drafts(case, result)
            return
        if dropped := read_text(folder / DROPPED):
            notify(f"These tools are left out, as their tests do not pass:\n{dropped}")
        yield from (Draft(task.name, partial(plain_files, task)) for task in _tasks_in(folder))

    async def _problem(self, tool: Tool, code: str, tests: str) -> str:
        spec = ToolSpec(source=self.info.source, request="")
        workers = self.resources.shared(EnvironmentWorkers, self.resources.sandbox)
        answer = await workers.ask(spec, code=code, tests=tests, tool=tool.name)
        return " ".join((answer.problem or answer.broken or answer.stopped or "").split())[:300]


def _tasks_in(folder: Path) -> list[Path]:
    return sorted(file.parent for file in folder.glob(f"*/{TOOLS}"))
