"""Scores against round budgets, with their proof, from run folders."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec import Struct, structs

from redraft_core.files import FORMAT, checksum, differences
from redraft_core.protocols import shared_sources
from redraft_core.run import MANIFEST, TaskEntry, cases, read_manifest
from redraft_core.settings import defining
from redraft_core.spent import total
from redraft_eval import benchmarks, research
from redraft_eval.arms import Arm, unlike_conditions
from redraft_eval.intervals import Interval, mean_interval


class Point(Struct):
    rounds: int
    score: float
    interval: Interval
    tokens: int | None


class Difference(Struct):
    """Paired by task."""

    against: str
    points: float
    interval: Interval
    tasks: int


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
    valid_share: float | None
    replies_cut_off: int
    replies_malformed: int
    curve: list[Point]
    differences: list[Difference]
    metrics: dict[str, float]
    """The mean raw metric of the selected candidates."""
    endings: dict[str, int]
    tallies: dict[str, int]
    hours: float | None
    """The mean time of a case, on its own clock."""
    frontier: benchmarks.Frontier | None
    medals: benchmarks.Medals | None
    research: dict[str, float | None] | None
    answers: list[dict[str, Any]] | None
    warnings: list[str]
    provenance: dict[str, Any]


class Report(Struct, kw_only=True):
    format: int = FORMAT
    results: list[Summary]


def summarise(runs: Sequence[Path]) -> Report:
    arms = []
    for folder in runs:
        manifest = read_manifest(folder)
        by_track = defaultdict(list)
        for case in cases(folder, manifest):
            by_track[case.task.track].append(case)
        arms += [Arm(folder, manifest, track, planned) for track, planned in by_track.items()]
    return Report(results=[_summary(arm, arms) for arm in arms])


def _summary(arm: Arm, arms: Sequence[Arm]) -> Summary:
    budget, results, listed = arm.budget, arm.results, arm.manifest.settings["rounds"]
    smaller = [rounds for rounds in range(1, budget) if rounds in listed or len(listed) == 1]
    curve = [_point(arm, rounds) for rounds in [*smaller, budget]] if arm.scores(budget) else []
    played = [ended for result in results for ended in result.rounds]
    gaps = [_difference(arm, "round 1", arm.scores(1))] if budget > 1 else []
    gaps += [
        _difference(arm, str(control.control), control.scores(budget))
        for control, mismatches in arm.controls(arms)
        if not mismatches
    ]
    is_ambiguous = sum((other.name, other.track) == (arm.name, arm.track) for other in arms) > 1
    metrics = defaultdict(list)
    for grade in filter(None, (result.selected_grade(budget) for result in results)):
        if grade.metric and grade.value is not None:
            metrics[grade.metric].append(grade.value)
    return Summary(
        track=benchmarks.track_name(arm),
        model=arm.model,
        control=arm.control,
        label=f"{arm.name} ({arm.folder})" if is_ambiguous else arm.name,
        stand_in=arm.manifest.origin.stand_in,
        cases=len(results),
        failed=sum(result.status == "failed" for result in results),
        unfinished=len(arm.planned) - len(results),
        score=curve[-1].score if curve else None,
        interval=curve[-1].interval if curve else None,
        valid_share=fmean(ended.rank is not None for ended in played) if played else None,
        replies_cut_off=sum(result.replies_cut_off for result in results),
        replies_malformed=sum(result.replies_malformed for result in results),
        curve=curve,
        differences=[gap for gap in gaps if gap],
        metrics={metric: fmean(values) for metric, values in metrics.items()},
        endings=dict(Counter(r.ending if r.status == "done" else "failed" for r in results)),
        tallies=dict(arm.tallies()),
        hours=fmean(result.seconds for result in results) / 3600 if results else None,
        frontier=benchmarks.frontier(arm),
        medals=benchmarks.medals(arm),
        research=research.figures(arm),
        answers=research.answers(arm),
        warnings=[*_warnings(arm, arms), *benchmarks.warnings(arm), *research.warnings(arm)],
        provenance=_provenance(arm),
    )


def _warnings(arm: Arm, arms: Sequence[Arm]) -> Iterator[str]:
    manifest = arm.manifest
    if arm.budget < manifest.budget:
        yield f"shown at {arm.budget} rounds, as the extension to {manifest.budget} is unfinished"
    elif manifest.earlier_budgets:
        yield f"extended from a budget of {manifest.earlier_budgets[0]} rounds"
    if seen := shared_sources(manifest.origin.trained_on, (c.task.source for c in arm.planned)):
        yield f"not held out: it was trained on tasks from {', '.join(seen[:5])}"
    runs_code = manifest.settings["code_interpreter"] or not research.is_research(arm)
    if manifest.settings["backend"] == "none" and runs_code:
        yield "ran without a sandbox, so candidates could reach the answers"
    if manifest.settings["network"]:
        yield "the agent's commands could use the network, and so look answers up"
    if skills := manifest.settings["skills"]:
        yield f"could read the skills in {skills}"
    if any(what.startswith("machine.") for change in manifest.changes for what in change.what):
        yield f"the run moved to other hardware; see {MANIFEST}"
    if any(what.startswith(("commit ", "version ")) for c in manifest.changes for what in c.what):
        yield f"Redraft's own code changed during the run; see {MANIFEST}"
    yield from _serving_warnings(arm, arms)
    for control, mismatches in arm.controls(arms):
        if mismatches:
            yield f"not compared with {control.folder}, where {mismatches[0]}"
        elif not control.by_task.keys() & arm.by_task.keys():
            yield f"not compared with {control.folder}, which has finished none of its tasks"


def _serving_warnings(arm: Arm, arms: Sequence[Arm]) -> Iterator[str]:
    if not (serving := arm.manifest.origin.serving):
        return
    if "probes" in serving.waived_checks:
        yield "its server was allowed to fail its probes"
    changes = (what for change in arm.manifest.changes for what in change.what)
    if changed := [what for what in changes if what.startswith("serve.")]:
        yield f"its server changed during the run: {'; '.join(changed)}"
    for other in arms[: arms.index(arm)]:
        theirs = other.manifest.origin.serving
        if theirs and other.track == arm.track and other.model != arm.model and not other.control:
            unlike = unlike_conditions(other.manifest, arm.manifest)
            unlike += differences(*({"serve.version": s.version} for s in (theirs, serving)))
            if unlike:
                yield f"not run as {other.name} was: {'; '.join(unlike)}"


def _point(arm: Arm, rounds: int) -> Point:
    scores = list(arm.scores(rounds).values())
    tokens = total(each for result in arm.results for each in result.spent[:rounds]).tokens
    return Point(rounds, fmean(scores), mean_interval(scores), tokens)


def _difference(arm: Arm, against: str, baseline: dict[TaskEntry, float]) -> Difference | None:
    scores = arm.scores(arm.budget)
    gaps = [score - baseline[task] for task, score in scores.items() if task in baseline]
    if not gaps:
        return None
    return Difference(against, fmean(gaps), mean_interval(gaps, -100, 100), len(gaps))


def _provenance(arm: Arm) -> dict[str, Any]:
    settings, serving = arm.manifest.settings, arm.manifest.origin.serving
    tasks = list(dict.fromkeys(case.task for case in arm.planned))
    return {
        "run": str(arm.folder),
        "base_url": settings["base_url"],
        "weights": arm.manifest.origin.weights,
        "serving": serving and structs.asdict(serving),
        **defining(settings, {"model", "control", "n", "start_index"}),
        "task_range": [settings["start_index"], settings["start_index"] + len(tasks)],
        "task_ids": [task.id for task in tasks],
        "sources": sorted({task.source for task in tasks}),
        "data_checksum": checksum([task.checksum for task in tasks]),
        "gpus": settings["gpus"],
        "judge_prompt": arm.manifest.grader,
        "image_id": tasks[0].image,
        "data_revision": tasks[0].revision,
        "machine": arm.manifest.machine,
        "earlier_budgets": arm.manifest.earlier_budgets,
        "version": arm.manifest.version,
        "commit": arm.manifest.commit,
    }
