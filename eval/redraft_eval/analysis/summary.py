"""Scores against round budgets, with their proof, from run folders."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct, structs

from redraft_core.base.files import FORMAT, checksum
from redraft_core.base.intervals import Interval
from redraft_core.settings.traits import defining_values
from redraft_eval.analysis import (
    benchmarks,
    caveats,
    comparisons,
    curves,
    harness,
    research,
    robustness,
)
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.gains import Gains, Start, gains, start
from redraft_eval.analysis.outcomes import Stopping
from redraft_eval.analysis.published import Published, published
from redraft_eval.analysis.rules import MAX_LOSS, pick_rule
from redraft_tasks.families.harness.catalogue import category_of
from redraft_tasks.settings import RunSettings


class Summary(Struct):
    track: str
    model: str
    control: str | None
    label: str
    stand_in: str | None
    cases: int
    failed: int
    unfinished: int
    score: float | None
    interval: Interval | None
    sources: int
    start: Start | None
    valid_share: float | None
    replies_cut_off: int
    replies_malformed: int
    curve: list[curves.Point]
    independent_budgets: bool
    """Otherwise the curve is read off one run, in which the agent knew its full budget."""
    differences: list[comparisons.Difference]
    gains: Gains | None
    stopping: Stopping | None
    spending: curves.Spending
    metrics: dict[str, float]
    """The mean raw metric of the selected candidates."""
    endings: dict[str, int]
    tallies: dict[str, int]
    hours: float | None
    """The mean time of a case, on its own clock."""
    frontier: benchmarks.Frontier | None
    medals: benchmarks.Medals | None
    research: dict[str, float | None] | None
    tools: robustness.Robustness | None
    official: harness.Official | None
    answers: list[dict[str, Any]] | None
    warnings: list[str]
    provenance: dict[str, Any]


class Report(Struct, kw_only=True):
    format: int = FORMAT
    results: list[Summary]
    published: list[Published]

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


def report_of(arms: Sequence[Arm], max_loss: float = MAX_LOSS) -> Report:
    results = [_summary(arm, arms, max_loss) for arm in arms]
    return Report(results=results, published=published(arms))


def _summary(arm: Arm, arms: Sequence[Arm], max_loss: float) -> Summary:
    budget, results, curve = arm.budget, arm.results, curves.curve(arm)
    played = [ended for result in results for ended in result.rounds]
    metrics = defaultdict(list)
    for grade in filter(None, (result.selected_grade(budget) for result in results)):
        if grade.metric and grade.value is not None:
            metrics[grade.metric].append(grade.value)
    score, interval = (curve[-1].score, curve[-1].interval) if curve else (None, None)
    if official := harness.official(arm):  # A harness has no rounds.
        score, interval = official.pass_k[1].success, official.pass_k[1].interval
        curve, played = [], []
    gaps = comparisons.compare(arm, arms)
    return Summary(
        track=benchmarks.track_name(arm),
        model=arm.model,
        control=arm.control,
        label=arm.label,
        stand_in=arm.manifest.origin.stand_in,
        cases=len(results),
        failed=sum(result.status == "failed" for result in results),
        unfinished=sum(result is None for result in arm.every_case.values()),
        score=score,
        interval=interval,
        sources=len({task.source for task in arm.scores(budget)}),
        start=start(arm),
        valid_share=fmean(ended.rank is not None for ended in played) if played else None,
        replies_cut_off=sum(result.replies_cut_off for result in results),
        replies_malformed=sum(result.replies_malformed for result in results),
        curve=curve,
        independent_budgets=arm.settings.independent_budgets,
        differences=gaps,
        gains=None if harness.is_harness(arm) else gains(arm),
        stopping=None if robustness.is_tool_use(arm) else pick_rule(arm, max_loss),
        spending=curves.spending(arm),
        metrics={metric: fmean(values) for metric, values in metrics.items()},
        endings=dict(Counter(r.ending if r.status == "done" else "failed" for r in results)),
        tallies=dict(arm.tallies()),
        hours=fmean(result.seconds for result in results) / 3600 if results else None,
        frontier=benchmarks.frontier(arm),
        medals=benchmarks.medals(arm),
        research=research.figures(arm),
        tools=robustness.robustness(arm),
        official=official,
        answers=research.answers(arm),
        warnings=[
            *caveats.warnings(arm),
            *comparisons.warnings(arm, arms, gaps),
            *benchmarks.warnings(arm),
            *research.warnings(arm),
            *robustness.warnings(arm),
            *harness.warnings(arm),
        ],
        provenance=_provenance(arm),
    )


def _range(arm: Arm) -> list[int]:
    if ends := [end for shard in arm.shards for end in _range(shard)]:
        return [min(ends), max(ends)]
    ids = {case.task.id for case in arm.planned}
    # A harness takes the range in each category.
    taken = max(Counter(map(category_of, ids)).values()) if harness.is_harness(arm) else len(ids)
    return [arm.settings.start_index, arm.settings.start_index + taken]


def _provenance(arm: Arm) -> dict[str, Any]:
    settings, serving = arm.manifest.settings, arm.manifest.origin.serving
    tasks = list(dict.fromkeys(case.task for case in arm.planned))
    shards = [{"run": str(shard.folder), "task_range": _range(shard)} for shard in arm.shards]
    return {
        "run": str(arm.folder),
        "base_url": settings["base_url"],
        "weights": arm.manifest.origin.weights,
        "served": {role: facts for role, facts in arm.manifest.served.items() if facts},
        "serving": serving and structs.asdict(serving),
        **defining_values(RunSettings, settings, {"model", "control", "n", "start_index"}),
        "task_range": _range(arm),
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
