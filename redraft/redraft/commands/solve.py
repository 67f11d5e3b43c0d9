"""`solve`: the agent works on the user's own folder, table or task."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.commands.flags.run import Config, RunFlags
from redraft.commands.flags.serving import Checkpoint, ServeFlags, check_serve_flags, teacher_from
from redraft.commands.output import RUNS, DryRun, Json, output_folder, print_json, print_result
from redraft.settings.environment import values_of
from redraft.settings.tracks import track_settings
from redraft.solve.cost import cost_of
from redraft.solve.problem import Problem, Solution
from redraft.solve.settings import ProblemFlags
from redraft.solve.solving import solve_problem
from redraft.solve.task_folder import TaskProblem
from redraft.wiring.teachers import overrides
from redraft_core.base.errors import Failure, UsageError
from redraft_core.settings.traits import defining
from redraft_core.settings.yaml_files import read_yaml
from redraft_tasks.folders.finding import task_folders
from redraft_tasks.registry import family_of

_TABLES = ".csv", ".tsv", ".parquet", ".xlsx"


def solve(
    path: Annotated[
        Path,
        Parameter(
            help="A folder of code or a table. It may also be a task's folder, which keeps the "
            "defaults that it has in `redraft eval`."
        ),
    ],
    /,
    *,
    what: Annotated[ProblemFlags | None, Parameter(name="*", group="The problem")] = None,
    checkpoint: Checkpoint = None,
    flags: RunFlags = None,
    serve: ServeFlags = None,
    config: Config = None,
    save_path: Annotated[
        Path | None,
        Parameter(
            help="The folder to write to, or to resume. Default: `runs/TIMESTAMP`, or from within "
            "your folder, `~/.local/share/redraft/runs/TIMESTAMP`."
        ),
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    problem, given = _problem(path, what or ProblemFlags()), values_of(flags)
    server, file = teacher_from(checkpoint, serve, given), read_yaml(config) if config else {}
    settings = track_settings(problem.family, given | overrides(server), file, config or "Settings")
    check_serve_flags(serve, bool(checkpoint), [settings])
    if dry_run:
        print_json(problem.describe() | settings.model_dump(mode="json") | server.how_served())
        return
    command = problem.describe(), defining(settings), checkpoint
    with output_folder(save_path, *command, runs=_runs_outside(path)) as run:
        solution = asyncio.run(solve_problem(problem, settings, server, run))
        _show(solution, run, json)
        if solution.refusal:
            raise Failure("solve", solution.refusal)


def _problem(path: Path, flags: ProblemFlags) -> Problem:
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}.")
    if flags.run is not None:
        from redraft.solve.folder import FolderProblem

        return FolderProblem(path, flags)
    if path.is_file():
        if not flags.target and path.suffix.lower() not in _TABLES:
            raise UsageError(
                f"For a table, give --target. For code, name the folder of {path.name}, and give "
                "--run and --metric, and --minimize or --maximize."
            )
        from redraft.solve.tables.problem import TableProblem  # pandas takes a while to import.

        return TableProblem(path, flags)
    if family := family_of(path):
        flags.refuse_all_but(set(), "a task's folder")
        return TaskProblem(path, family)
    if task_folders(path):
        raise UsageError(f"{path} is a folder of tasks. Name one of them, or use `redraft eval`.")
    raise UsageError(f"{path} is no task. Give --run and --metric, and --minimize or --maximize.")


def _runs_outside(path: Path) -> Path:
    if not RUNS.resolve().is_relative_to(path.resolve()):
        return RUNS
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "redraft", RUNS)


def _show(solution: Solution, run: Path, as_json: bool) -> None:
    used, cost_lines = cost_of(run)
    lines = [
        *solution.lines,
        *cost_lines,
        *((name.capitalize(), str(file)) for name, file in solution.files.items()),
        ("Run", str(run)),
    ]
    width = max(len(label) for label, _ in lines) + 2
    facts = {
        **{key: getattr(solution, key) for key in ("baseline", "best", "improved", "files")},
        **solution.facts,
        **used,
        "run": run,
    }
    print_result(as_json, facts, "\n".join(label.ljust(width) + text for label, text in lines))
