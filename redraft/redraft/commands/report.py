"""`report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.output import Json, print_json
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.files import write_json


def report(
    *runs: Annotated[Path, Parameter(help="Runs, folders of runs, or a recipe's output.")],
    save_path: Annotated[
        Path | None, Parameter(help="The folder for the plot. Default: the first one.")
    ] = None,
    json: Json = False,
) -> None:
    if not runs:
        raise UsageError("Name a run: `redraft report RUN`.")
    if save_path and save_path.is_file():
        raise UsageError(f"--save-path takes a folder, and {save_path} is a file.")
    show_report(runs, save_path or runs[0], json)


def show_report(paths: Sequence[Path], folder: Path, as_json: bool) -> int:
    """Print and plot the runs, and return how many of their cases failed."""
    from redraft_core.run import find_runs
    from redraft_eval.plot import plot_curves
    from redraft_eval.summary import summarise
    from redraft_eval.table import print_report

    summary = summarise(find_runs(paths))
    (print_json if as_json else print_report)(summary)
    write_json(folder / "report.json", summary)
    if any(result.curve for result in summary.results):
        say(f"The plot of score against rounds is {plot_curves(summary, folder)[0]}.")
    return sum(result.failed for result in summary.results)
