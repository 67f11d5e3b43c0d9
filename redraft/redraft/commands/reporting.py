"""The report that `report` is asked for, and that ends every command that runs cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat

from redraft.commands.output import print_json
from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.tracking import Project
from redraft_core.store.run import RECIPE, find_runs
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.repricing import NewPrices
from redraft_eval.analysis.rules import MAX_LOSS


class ReportFlags(NewPrices):
    max_loss: NonNegativeFloat = MAX_LOSS
    """The points that a stopping rule may lose."""
    transcripts: Literal["public", "all", "none"] = "public"
    """`all` adds those with decrypted benchmark questions, which may not be published."""
    wandb_project: Project | None = None
    """Also send the figures to this Weights & Biases project."""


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
    summary = report_of(arms, flags.max_loss)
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
