"""`grade`."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich import box
from rich.table import Table

from redraft.commands.flags.common import BackendFlag, Image
from redraft.commands.output import Json, print_result
from redraft.settings.environment import resolve
from redraft_core.base.console import notify, printable, table_console
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import SPEC, read_text
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.outcomes import JUDGE_ERROR, Verdict
from redraft_graders.cpp.judge import Judge, Judgement
from redraft_graders.cpp.problem import CONFIG, Problem
from redraft_graders.mle.official import Mlebench
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.families.ml.runner import Runner
from redraft_tasks.folders.resources import TaskResources, kind_of, try_candidate
from redraft_tasks.settings import RunSettings

_SUFFIXES = {
    "table": (".py", ".csv", ".tsv"),
    "problem": (".cpp", ".cc", ".cxx", ".c++"),
    "competition": (".csv",),
}


def grade(
    task: Annotated[Path, Parameter(help="The folder of one task, problem or competition.")],
    candidate: Annotated[Path, Parameter(help="C++ source, a script, predictions or tool calls.")],
    /,
    *,
    backend: BackendFlag = None,
    image: Image = None,
    mcp: Annotated[Path | None, Parameter(help="The file of the task's MCP server.")] = None,
    json: Json = False,
) -> int:
    flags = {"backend": backend, "image": image, "mcp": mcp}
    settings = resolve(RunSettings, {key: value for key, value in flags.items() if value})
    if (kind := kind_of(task)) is None:
        raise UsageError(f"{task} is not one task's folder: it has no {SPEC} or {CONFIG}.")
    if kind in _SUFFIXES and candidate.suffix.lower() not in _SUFFIXES[kind]:
        raise UsageError(f"For this task, {candidate} must end in {' or '.join(_SUFFIXES[kind])}.")
    if not candidate.is_file():
        raise UsageError(f"Cannot read {candidate}: there is no such file.")
    graders = {
        "table": _table,
        "problem": _problem,
        "scripted": _scripted,
        "tools": _scripted,
        "competition": _competition,
    }
    result: Verdict | Judgement
    try:
        result = asyncio.run(graders[kind](task, candidate, settings))
    except Failure as failure:
        result = Verdict(JUDGE_ERROR, 0.0, message=str(failure))
    if isinstance(result, Judgement) and result.cases and not json:
        _print_cases(result)
    print_result(json, result, f"{result.status}: score {result.score:.6g} ({_detail(result)})")
    return int(result.status == JUDGE_ERROR)


async def _table(folder: Path, candidate: Path, settings: RunSettings) -> Verdict:
    task, text = TaskFolder(folder), read_text(candidate)
    if candidate.suffix.lower() != ".py":
        return task.grade(text)
    async with Runner(make_sandbox(settings.backend, settings.image)) as runner:
        runner.sandbox.check_hides(folder)
        return await runner.grade(task, text)


async def _problem(folder: Path, candidate: Path, settings: RunSettings) -> Verdict | Judgement:
    problem, source = Problem(folder), read_text(candidate, max_mib=16)
    judge = Judge(make_sandbox(settings.backend, settings.image))
    judge.sandbox.check_hides(folder)
    await judge.toolchain.prepare()
    judgement = (await judge.judge(problem, source)).scored_on(problem.for_grade)
    if judgement.was_busy:
        notify("Warning: the machine was busy, so a solution that watches the clock got less done.")
    return judgement


async def _scripted(folder: Path, candidate: Path, settings: RunSettings) -> Verdict:
    async with TaskResources(settings) as opener:
        task, text = await opener.task(folder), read_text(candidate, max_mib=16)
        with Scratch() as scratch:
            feedback, verdict = await try_candidate(task, text, scratch)
    return verdict or Verdict("invalid_submission", 0.0, message=feedback.text)


async def _competition(folder: Path, candidate: Path, settings: RunSettings) -> Verdict:
    official = Mlebench(folder.absolute().parent)
    (competition,) = await official.prepared([folder.resolve().name])
    return await official.grade(competition, candidate)


def _detail(result: Verdict | Judgement) -> str:
    if result.message:
        return result.message
    if isinstance(result, Judgement):
        return f"unbounded {result.score_unbounded:.6g}"
    if result.details.get("failed"):
        return f"fails {', '.join(result.details['failed'])}"
    if "medal" in result.details:
        return f"{result.metric} {result.value}, {result.details['medal'] or 'no'} medal"
    return f"{result.metric} {result.value:.4f}"


def _print_cases(judgement: Judgement) -> None:
    headers = "case", "status", "ratio", "unbounded", "CPU s", "wall s", "MiB", "message"
    table = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False)
    for case in judgement.cases:
        table.add_row(
            printable(case.name),
            case.status,
            *(f"{ratio:.6g}" for ratio in (case.ratio, case.ratio_unbounded)),
            *(f"{seconds:.2f}" for seconds in (case.cpu_seconds, case.wall_seconds)),
            f"{case.memory_mib:.0f}",
            printable(" ".join(case.message.split()))[:70],
        )
    table_console().print(table)
