"""`report`, whose output also ends every command that runs cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic import NonNegativeFloat, PositiveInt

from redraft.commands.flags.common import AsFlags
from redraft.commands.output import Json, print_json
from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.tracking import Project, require_wandb
from redraft_core.store.run import RECIPE, find_runs
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.repricing import NewPrices
from redraft_eval.analysis.rules import MAX_LOSS


class ReportFlags(NewPrices):
    max_loss: NonNegativeFloat = MAX_LOSS
    """The report suggests a rule for stopping cases early. This is the most points of score that
    the rule may lose."""
    advise_rounds: PositiveInt | None = None
    """For a run with `--strategy parallel`: advise how many chains to use at this budget. Default:
    the length of the run's longest chain."""
    transcripts: Literal["public", "all", "none"] = "public"
    """Which trajectories the page shows. `public` leaves out those with benchmark questions that
    may not be published, `all` includes them, and `none` shows none."""
    wandb_project: Project | None = None
    """Also send the figures to this Weights & Biases project."""


def report(
    *runs: Annotated[
        Path, Parameter(help="Runs, folders of runs, a recipe's output, or datasets.")
    ],
    flags: Annotated[ReportFlags | None, AsFlags] = None,
    save_path: Annotated[
        Path | None,
        Parameter(help="The folder for the page, plots and sheets. Default: the first of RUNS."),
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


def show_report(
    paths: Sequence[Path], folder: Path, as_json: bool, flags: ReportFlags | None = None
) -> int:
    """Print the report and write its files, and return how many cases failed."""
    from redraft_eval.analysis.summary import report_of
    from redraft_eval.show.terminal import print_report
    from redraft_eval.show.wandb_log import log_report
    from redraft_eval.show.writing import write_report

    flags = flags or ReportFlags()
    datasets = [path for path in paths if (path / "train.jsonl").is_file()]
    arms = read_arms(find_runs([path for path in paths if path not in datasets]), flags)
    recipes = [path for path in dict.fromkeys([*paths, folder]) if (path / RECIPE).is_file()]
    own = [path / "dataset" for path in recipes if (path / "dataset/train.jsonl").is_file()]
    datasets = list(dict.fromkeys([*datasets, *own]))
    if flags.advise_rounds and not any(a.strategy == "parallel" and not a.control for a in arms):
        raise UsageError("--advise-rounds needs a run that was made with --strategy parallel.")
    summary = report_of(arms, flags.max_loss, flags.advise_rounds)
    if as_json:
        print_json(summary.as_dict())
    else:
        print_report(summary)
    meanings = {}
    if datasets:
        from redraft_synth.dataset.weights import WITH_LOSS, WITHOUT_LOSS

        meanings = WITH_LOSS | WITHOUT_LOSS
    try:
        page = write_report(folder, summary, flags.transcripts, datasets, meanings)
    except PermissionError as error:
        raise UsageError(f"Cannot write {error.filename}. Use `report --save-path`.") from None
    notify(f"Open {page} for {'scores, costs and trajectories' if arms else 'its rows'}.")
    if flags.wandb_project:
        log_report(summary, flags.wandb_project, folder)
    return sum(r.status == "failed" for arm in arms for r in arm.every_case.values() if r)


def raise_for_failures(failed: int) -> None:
    if failed:
        raise Failure("cases", f"{failed} did not finish. The same command retries them.")
