"""All figures of a report, as `report --json` prints them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct, structs

from redraft_core.base.files import FORMAT, checksum
from redraft_core.settings.traits import defining_values
from redraft_eval.analysis import caveats, comparisons, curves
from redraft_eval.analysis.advice import splits
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.comparisons import Difference
from redraft_eval.analysis.gains import gains, start
from redraft_eval.analysis.overall import Overall, overalls
from redraft_eval.analysis.published import (
    Published,
    PublishedOverall,
    published,
    published_overalls,
)
from redraft_eval.analysis.rules import MAX_LOSS, pick_rule
from redraft_eval.analysis.strategies import Contest, contests
from redraft_tasks.settings import RunSettings

_FIGURES = "frontier", "medals", "research", "tools", "official", "answers"
"""Keys that every result has in the JSON. They are null unless its family gives them."""
_NOT_IN_JSON = "arm", "own", "starred_label", "contest"


class Summary:
    """One arm's figures. Its attributes are the keys of the JSON, in this order."""

    def __init__(
        self,
        arm: Arm,
        arms: Sequence[Arm],
        max_loss: float,
        advise_rounds: int | None,
        contest: Contest | None,
        from_rivals: Sequence[Difference],
    ) -> None:
        self.arm, self.own, self.starred_label = arm, arm.own, arm.starred_label
        self.contest = contest
        """The comparison of strategies in which it is the first run."""
        own, results = arm.own, arm.results
        curve = curves.curve(arm) if own.has_curve else []
        played = [ended for result in results for ended in result.rounds if own.has_curve]
        self.track = own.track_name or arm.track
        self.model, self.control, self.label = arm.model, arm.control, arm.label
        self.strategy, self.width = arm.strategy, arm.width
        self.stand_in = arm.manifest.origin.stand_in
        self.imported = imported.format if (imported := arm.manifest.imported) else None
        self.cases, self.failed = len(results), arm.failed
        self.unfinished = sum(result is None for result in arm.every_case.values())
        last = curve[-1] if curve else None
        self.score = own.overall.success if own.overall else last.score if last else None
        self.interval = final.interval if (final := own.overall or last) else None
        self.sources = len({task.source for task in arm.scores(arm.budget)})
        self.start = start(arm)
        self.valid_share = fmean(ended.rank is not None for ended in played) if played else None
        self.replies_cut_off = sum(result.replies_cut_off for result in results)
        self.replies_malformed = sum(result.replies_malformed for result in results)
        self.curve = curve
        # If false, the curve is read off one run, in which the agent knew its full budget.
        self.independent_budgets = arm.settings.independent_budgets
        self.differences = [*comparisons.compare(arm, arms), *from_rivals]
        self.gains = gains(arm) if own.has_curve else None
        self.stopping = pick_rule(arm, max_loss)
        self.splits = splits(arm, advise_rounds)
        self.spending = curves.spending(arm)
        self.metrics = _metrics(arm)
        self.endings = dict(Counter(r.ending if r.status == "done" else "failed" for r in results))
        self.tallies, self.hours = dict(arm.tallies), arm.hours
        self.warnings = [
            *caveats.warnings(arm),
            *comparisons.warnings(arm, arms, self.differences),
            *caveats.task_warnings(arm),
        ]
        self.provenance = _provenance(arm)

    @property
    def has_statistics(self) -> bool:
        """One task gives an interval of 0 to 100, which only the JSON and the sheets hold."""
        return len(self.arm.scores(self.arm.budget)) > 1

    def as_dict(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if key not in _NOT_IN_JSON}
        last = {key: fields.pop(key) for key in ("warnings", "provenance")}
        return fields | dict.fromkeys(_FIGURES) | self.own.figures | last


class Report(Struct):
    results: list[Summary]
    published: list[Published]
    strategies: list[Contest]
    overall: list[Overall]

    @property
    def published_overall(self) -> list[PublishedOverall]:
        """Never beside subsets alone."""
        return published_overalls() if any(each.benchmarks for each in self.overall) else []

    def as_dict(self) -> dict[str, Any]:
        results = [result.as_dict() for result in self.results]
        others = {"published": self.published, "strategies": self.strategies}
        overall = {"overall": self.overall, "published_overall": self.published_overall}
        return {"format": FORMAT, "results": results} | others | overall

    def by_track(self) -> dict[str, list[Summary]]:
        grouped = defaultdict(list)
        for result in self.results:
            grouped[result.track].append(result)
        return grouped

    def curves(self) -> dict[str, list[Summary]]:
        """By track, the results to plot. A lone point makes no plot."""
        return {
            track: [result for result in results if result.curve]
            for track, results in self.by_track().items()
            if sum(len(result.curve) for result in results) > 1
        }


def report_of(
    arms: Sequence[Arm], max_loss: float = MAX_LOSS, advise_rounds: int | None = None
) -> Report:
    strategies, gaps = contests(arms)
    results = [
        Summary(arm, arms, max_loss, advise_rounds, strategies.get(arm), gaps[arm]) for arm in arms
    ]
    return Report(results, published(arms), list(strategies.values()), overalls(arms))


def _metrics(arm: Arm) -> dict[str, float]:
    """The mean raw metric of the selected candidates."""
    metrics = defaultdict(list)
    for grade in filter(None, (result.selected_grade(arm.budget) for result in arm.results)):
        if grade.metric and grade.value is not None:
            metrics[grade.metric].append(grade.value)
    return {metric: fmean(values) for metric, values in metrics.items()}


def _task_range(arm: Arm) -> list[int]:
    if ends := [end for shard in arm.shards for end in _task_range(shard)]:
        return [min(ends), max(ends)]
    first = arm.settings.start_index
    return [first, first + (arm.own.range_length or len(arm.tasks))]


def _provenance(arm: Arm) -> dict[str, Any]:
    settings, serving, tasks = arm.manifest.settings, arm.manifest.origin.serving, arm.tasks
    shards = [{"run": str(shard.folder), "task_range": _task_range(shard)} for shard in arm.shards]
    return {
        "run": str(arm.folder),
        "base_url": settings["base_url"],
        "weights": arm.manifest.origin.weights,
        "served": {role: facts for role, facts in arm.manifest.served.items() if facts},
        "serving": serving and structs.asdict(serving),
        **defining_values(RunSettings, settings, {"model", "control", "n", "start_index"}),
        "task_range": _task_range(arm),
        "shards": shards,
        "task_ids": [task.id for task in tasks],
        "sources": sorted({task.source for task in tasks}),
        "data_checksum": checksum([task.checksum for task in tasks]),
        "gpu_ids": settings["gpu_ids"],
        "judge_prompt": arm.manifest.grader,
        "image_id": tasks[0].image,
        "data_revision": tasks[0].revision,
        "machine": arm.manifest.machine,
        "earlier_budgets": arm.manifest.earlier_budgets,
        "version": arm.manifest.version,
        "commit": arm.manifest.commit,
    }
