"""Sends a report's figures, and no transcript, to Weights & Biases."""

from pathlib import Path

import msgspec

from redraft_core.base.tracking import wandb_run
from redraft_eval.analysis.summary import Report
from redraft_eval.show.sentences import against

_SUMMARY = "score", "interval", "cases", "failed", "unfinished", "gains", "stopping", "warnings"


def log_report(report: Report, project: str, folder: Path) -> None:
    """One W&B run for each model and track. Logging equal results again reuses it."""
    for result in report.results:
        facts = msgspec.to_builtins(result.as_dict())
        config = {key: facts[key] for key in ("track", "model", "control", "strategy", "stand_in")}
        config |= {k: v for k, v in result.provenance.items() if k not in ("task_ids", "sources")}
        name = f"{result.label} on {result.track}"
        with wandb_run(project, name, [facts], config, folder, "rounds") as run:
            for point in facts["curve"]:
                low, high = point.pop("interval")
                run.log(point | {"low": low, "high": high})
            gaps = {f"against {against(g)}": msgspec.to_builtins(g) for g in result.differences}
            own = {key: facts[key] for key in result.own.figures if result.own.overall}
            run.summary.update({key: facts[key] for key in _SUMMARY} | gaps | own)
    for overall in (each for each in report.overall if not each.missing):
        facts = msgspec.to_builtins(overall)
        config = {"track": "overall", "model": overall.model, "stand_in": overall.stand_in}
        with wandb_run(
            project, f"{overall.label} overall", [facts], config, folder, "rounds"
        ) as run:
            run.summary.update(facts)
