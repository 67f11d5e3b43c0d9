"""`grade`."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.commands.recipes import BackendFlag
from redraft.output import Json, print_result
from redraft.presets import resolve
from redraft_core.errors import UsageError
from redraft_core.files import read_text
from redraft_core.protocols import Verdict
from redraft_core.settings import Backend, RunSettings
from redraft_tasks.ml.folder import SPEC, TaskFolder
from redraft_tasks.ml.runner import Runner


def grade(
    task: Annotated[Path, Parameter(help="One task's folder.")],
    candidate: Annotated[Path, Parameter(help="A .py script, or a .csv or .tsv of predictions.")],
    /,
    *,
    backend: BackendFlag = None,
    json: Json = False,
) -> None:
    if not (task / SPEC).is_file():
        raise UsageError(f"{task} is not one task's folder: it has no {SPEC}.")
    suffix = candidate.suffix.lower()
    if suffix not in (".py", ".csv", ".tsv"):
        raise UsageError(f"{candidate} must be a .py script, or predictions as .csv or .tsv.")
    folder, text = TaskFolder(task), read_text(candidate)
    if suffix == ".py":
        chosen = resolve(RunSettings, {"backend": backend} if backend else {}).backend
        verdict = asyncio.run(_grade_script(folder, text, chosen))
    else:
        verdict = folder.grade(text)
    detail = verdict.message or f"{verdict.metric} {verdict.value:.4f} on the test split"
    print_result(json, verdict, f"{verdict.status}: score {verdict.score:.1f} ({detail})")


async def _grade_script(task: TaskFolder, code: str, backend: Backend) -> Verdict:
    async with Runner(backend) as runner:
        runner.check_is_hidden(task)
        attempt = await runner.attempt(task, code)
    if attempt.error:
        return Verdict(attempt.status, 0.0, message=attempt.error)
    return task.grade(attempt.submission)
