"""`grade`."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.commands.flags.common import BackendFlag, Image, only_given
from redraft.commands.output import Json, print_result
from redraft.settings.environment import resolve
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import SPEC
from redraft_core.base.terminal_tables import print_table
from redraft_core.store.outcomes import JUDGE_ERROR, Verdict
from redraft_graders.cpp.judge import Judgement
from redraft_graders.cpp.problem import CONFIG
from redraft_tasks.folders.resources import FolderFamily
from redraft_tasks.registry import family_of
from redraft_tasks.settings import RunSettings


def grade(
    task: Annotated[Path, Parameter(help="The folder of one task, problem or competition.")],
    candidate: Annotated[
        Path,
        Parameter(
            help="The solution: C++ source, a script, a file of predictions, or tool calls in JSON."
        ),
    ],
    /,
    *,
    backend: BackendFlag = None,
    image: Image = None,
    mcp: Annotated[
        Path | None,
        Parameter(
            help="For a tool task on your MCP server: the YAML file that describes the server."
        ),
    ] = None,
    json: Json = False,
) -> int:
    settings = resolve(RunSettings, only_given(backend=backend, image=image, mcp=mcp))
    if not isinstance(family := family_of(task), FolderFamily):
        raise UsageError(
            f"{task} is not one task's folder: it has no {SPEC} or {CONFIG}. Name the task's "
            "folder first, and then the solution's file."
        )
    if candidate.is_dir():
        raise UsageError(f"{candidate} is a folder. Name the file in it that holds the solution.")
    if family.suffixes and candidate.suffix.lower() not in family.suffixes:
        raise UsageError(f"For this task, {candidate} must end in {' or '.join(family.suffixes)}.")
    if not candidate.is_file():
        raise UsageError(f"Cannot read {candidate}: there is no such file. Check its path.")
    result: Verdict | Judgement
    try:
        result = asyncio.run(family.grade(task, candidate, family.narrow(settings)))
    except Failure as failure:
        result = Verdict(JUDGE_ERROR, 0.0, message=str(failure))
    if isinstance(result, Judgement) and result.cases and not json:
        _print_cases(result)
    print_result(json, result, f"{result.status}: score {result.score:.6g} ({_detail(result)})")
    return int(result.status == JUDGE_ERROR)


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


def _shortened(message: str, most: int = 100) -> str:
    return message if len(message) <= most else message[:most] + "…"


def _print_cases(judgement: Judgement) -> None:
    headers = "case", "status", "ratio", "unbounded", "CPU s", "wall s", "MiB", "message"
    rows = [
        [
            case.name,
            case.status,
            *(f"{ratio:.6g}" for ratio in (case.ratio, case.ratio_unbounded)),
            *(f"{seconds:.2f}" for seconds in (case.cpu_seconds, case.wall_seconds)),
            f"{case.memory_mib:.0f}",
            _shortened(" ".join(case.message.split())),
        ]
        for case in judgement.cases
    ]
    print_table(headers, rows, text_columns=2, ends_with_text=True)
