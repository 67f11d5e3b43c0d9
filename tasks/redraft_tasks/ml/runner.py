"""Runs ML candidates in the sandbox."""

import site
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from redraft_core.errors import UsageError
from redraft_core.files import decode_text
from redraft_core.sandbox.backends import make_sandbox
from redraft_core.sandbox.workers import Outcome, Workers
from redraft_core.settings import Backend
from redraft_tasks.ml.folder import TaskFolder

LONGEST_NOTE = 300
_SHIPPED_TABLES = ("sklearn/datasets/data", "sklearn/datasets/tests", "statsmodels")
_LIMIT_MESSAGES = {
    "time_limit": "Stopped at the time limit of {0.seconds:g} s.",
    "memory_limit": "Stopped at the memory limit of {0.memory_mib} MiB.",
    "process_limit": "Stopped at the limit of {0.processes} processes.",
    "crashed": "The program crashed.",
}


@dataclass(frozen=True)
class Attempt:
    status: str
    output: str
    error: str = ""
    submission: str = ""
    feature_range: str = ""


def _shipped_tables() -> list[Path]:
    """The built-in tasks' answers, in each Python installation that the sandbox shows.

    All of statsmodels is hidden, because its tests and examples hold copies of its tables.
    """
    folders = {Path(sysconfig.get_path("purelib"))}
    folders.update(map(Path, site.getsitepackages()))
    for prefix in {sys.prefix, sys.base_prefix, "/usr"}:
        folders.update(Path(prefix).glob("lib*/python*/*-packages"))
    return [f / table for f in folders for table in _SHIPPED_TABLES if (f / table).is_dir()]


class Runner:
    def __init__(self, backend: Backend) -> None:
        self._sandbox = make_sandbox(backend)
        harness = Path(__file__).with_name("harness.py").read_text()
        self._workers = Workers(self._sandbox, harness, _shipped_tables())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._workers.close()

    def check_is_hidden(self, task: TaskFolder) -> None:
        if self._sandbox.reveals(task.path):
            raise UsageError(f"The sandbox would show the answers in {task.path}. Move the task.")

    async def explore(self, task: TaskFolder, code: str) -> str:
        outcome = await self._run("execute", task, code)
        if outcome.status == "ok":
            return outcome.output or "Nothing was printed."
        return outcome.output + _LIMIT_MESSAGES[outcome.status].format(task.spec.limits)

    async def attempt(self, task: TaskFolder, code: str) -> Attempt:
        outcome = await self._run("run_candidate", task, code)
        if outcome.status != "ok":
            error = _LIMIT_MESSAGES[outcome.status].format(task.spec.limits)
            return Attempt(outcome.status, outcome.output, error)
        try:
            notes = msgspec.json.decode(outcome.files.get("notes.json", b"{}"), type=dict[str, str])
        except ValueError:
            notes = {}
        if "error" in notes:
            return Attempt("crashed", outcome.output, notes["error"][:LONGEST_NOTE])
        submission = decode_text(outcome.files.get("submission.csv", b""))
        return Attempt("ok", outcome.output, "", submission, notes.get("range", "")[:LONGEST_NOTE])

    async def _run(self, function: str, task: TaskFolder, code: str) -> Outcome:
        spec = task.spec
        call = f"{function}{(code, spec.id_column, spec.target, spec.metric == 'r2')!r}"
        files = {path.name: path.read_bytes() for path in task.public_files()}
        return await self._workers.run(call, spec.limits, files, ["submission.csv", "notes.json"])
