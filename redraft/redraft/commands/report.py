"""`report`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.commands.output import AsFlags, Json
from redraft.commands.reporting import ReportFlags, show_report
from redraft_core.base.errors import UsageError
from redraft_core.base.tracking import require_wandb


def report(
    *runs: Annotated[
        Path, Parameter(help="Runs, folders of runs, a recipe's output, or datasets.")
    ],
    flags: Annotated[ReportFlags | None, AsFlags] = None,
    save_path: Annotated[
        Path | None,
        Parameter(help="The folder for the page, plots and sheets. Default: the first."),
    ] = None,
    json: Json = False,
) -> None:
    if not runs:
        raise UsageError("Name a run: `redraft report RUN`.")
    if save_path and save_path.is_file():
        raise UsageError(f"--save-path takes a folder, and {save_path} is a file.")
    if flags and flags.wandb_project:
        require_wandb()
    show_report(runs, save_path or runs[0], json, flags)
