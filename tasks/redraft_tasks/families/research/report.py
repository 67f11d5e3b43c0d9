"""The research tracks' own figures, and what would make them mislead."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from statistics import fmean
from typing import Any

from redraft_core.base.console import counted
from redraft_core.chat.roles import JUDGE, SUMMARISER
from redraft_core.store.outcomes import JUDGE_FAILURE, Verdict
from redraft_core.store.run import Case, Result
from redraft_graders.answers.calibration import calibration_errors
from redraft_tasks.families.research.browsing.citations import marked
from redraft_tasks.families.research.scoring import is_loosely_matched
from redraft_tasks.reports import FamilyReport, RunView
from redraft_tasks.training import UNSEEN
from redraft_tasks.web.documents import UNSEARCHED

MISSING_CONFIDENCE = 100  # As in HLE's own code.
Metrics = dict[str, float | None]
"""In points. A case without an answer counts as 0, but has no part in calibration."""


def accuracy(run: RunView) -> Metrics:
    name = "accuracy" if JUDGE in run.settings.roles else "exact_match"
    return {name: fmean(run.scores(run.budget).values())}


def gaia_metrics(run: RunView) -> Metrics:
    metrics: Metrics = {"exact_match": fmean(run.scores(run.budget).values())}
    if JUDGE in run.settings.roles:
        metrics["judged"] = None if _unjudged(run) else _mean(run, lambda d: d["judged"])
    return metrics


def set_metrics(run: RunView) -> Metrics:
    rates = {key: _mean(run, itemgetter(key)) for key in ("f1", "precision", "recall")}
    return {**rates, "fully_correct": _mean(run, lambda details: details["f1"] >= 1)}


def hle_metrics(run: RunView) -> Metrics:
    if not (answered := [grade for seeds in _selected(run) for grade in seeds if grade]):
        return accuracy(run)
    stated = [grade.details["confidence"] for grade in answered]
    confidences = [MISSING_CONFIDENCE if each is None else each for each in stated]
    whole, official = calibration_errors(confidences, [grade.score > 0 for grade in answered])
    return {**accuracy(run), "calibration_error": whole, "official_calibration_error": official}


def report(run: RunView) -> FamilyReport:
    settings = run.settings
    own = FamilyReport(warnings=list(_warnings(run)), runs_code=settings.code_interpreter)
    if run.scores(run.budget):
        models = {role: each.model for role, each in settings.roles.items()}
        live = f"search {settings.search}, pages {settings.pages}"
        own.conditions = [
            f"profile {settings.profile}",
            f"web replayed from {settings.replay}" if settings.replay else live,
            f"summariser {models.get(SUMMARISER) or run.model}",
            f"judge {models.get(JUDGE) or 'none'}",
        ]
    return own


def add_metrics(run: RunView, own: FamilyReport, metrics: Metrics) -> None:
    own.figures["research"] = metrics
    known = (f"{name.replace('_', ' ')} {v:.1f}" for name, v in metrics.items() if v is not None)
    own.headlines.append(f"{run.starred_label}: {', '.join(known)}.")


def add_answers(run: RunView, own: FamilyReport) -> None:
    own.figures["answers"] = answers = [_answer(run, *each) for each in run.stored]
    own.answers = [_as_text(answer) for answer in answers if answer["score"] is None]


def _selected(run: RunView) -> list[list[Verdict | None]]:
    """The grades by scored task, and then by seed."""
    tries = (results for task, results in run.by_task.items() if task.is_scored)
    return [[result.selected_grade(run.budget) for result in results] for results in tries]


def _mean(run: RunView, value: Callable[[dict[str, Any]], float]) -> float:
    """`value` takes a grade's details."""
    return 100 * fmean(fmean(value(g.details) if g else 0 for g in own) for own in _selected(run))


def _unjudged(run: RunView) -> int:
    return sum(JUDGE_FAILURE in grade.details for grade in run.grades)


def _answer(run: RunView, case: Case, result: Result) -> dict[str, Any]:
    grade = result.selected_grade(run.budget)
    given = {key: grade and grade.details[key] for key in ("answer", "confidence", "evidences")}
    if grade and UNSEEN in grade.details:
        given["evidences"] = marked(given["evidences"], grade.details[UNSEEN])
    score = result.score(run.budget) if case.task.is_scored else None
    return {"id": case.task.id, "seed": case.seed, **given, "score": score}


def _as_text(given: dict[str, Any]) -> str:
    confidence = "none" if given["confidence"] is None else f"{given['confidence']:g}"
    lines = [f"Question {given['id']}: {given['answer'] or 'no answer'} (confidence: {confidence})"]
    evidences = given["evidences"] or []
    for each in evidences if isinstance(evidences, list) else [evidences]:
        parts = dict(each) if isinstance(each, dict) else {"evidence": each}
        mark = " (never seen in a search result or visit)" if parts.pop("unseen", None) else ""
        lines.append(f"  - {' | '.join(map(str, parts.values()))}{mark}")
    return "\n".join(lines)


def _warnings(run: RunView) -> Iterator[str]:
    settings, tallies = run.manifest.settings, run.tallies
    if is_loosely_matched(run.manifest):
        yield "matched by a rule that takes 25 km for 2.5 km; `redraft regrade` corrects it"
    if unscored := sum(not task.is_scored for task in run.by_task):
        yield f"{counted(unscored, 'question')} not scored, for want of a reference answer"
    if leaks := sum(count for kind, count in tallies.items() if kind.startswith("leaks_")):
        yield f"pages or search results withheld as copies of the questions: {leaks:,}"
    if unseen := tallies[UNSEEN]:
        yield f"cited addresses that their case never saw in a search result or visit: {unseen:,}"
    for kind in sorted(kind for kind in tallies if kind.startswith(UNSEARCHED)):
        yield f"not searched, since no text could be read: {kind.removeprefix(UNSEARCHED)}"
    for kind in ("searches", "scholar_searches", "visits"):
        if (failed := tallies[f"failed_{kind}"]) > tallies[kind] / 2:
            yield f"failed {kind.replace('_', ' ')}: {failed} of {tallies[kind]}; check the service"
    if unjudged := _unjudged(run):
        failed_on = counted(unjudged, "answer")
        yield f"the judge failed on {failed_on}, so there is no judged score; regrade it"
    if tallies["replay_misses"]:
        yield f"searches or visits that the replayed run lacks: {tallies['replay_misses']:,}"
    if unreadable := tallies["unreadable_reviews"]:
        yield f"{counted(unreadable, 'review')} could not be read; see --review-tokens"
    for key, whose in (("prompt_file", "task's"), ("judge_prompt_file", "judge's")):
        if settings[key]:
            yield f"the {whose} prompt came from {settings[key]}"
    if run.manifest.grading:
        yield "regraded since it was run"
