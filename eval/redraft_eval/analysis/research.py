"""The research tracks' own figures, and what would make them mislead."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from redraft_core.base.console import counted
from redraft_core.chat.roles import JUDGE
from redraft_core.store.outcomes import JUDGE_FAILURE, Verdict
from redraft_eval.analysis.arms import Arm
from redraft_graders.answers.calibration import calibration_errors
from redraft_tasks.families.research.browsing.citations import marked
from redraft_tasks.families.research.scoring import QUESTIONS
from redraft_tasks.families.research.sets import BENCHMARKS, DEEPSEARCHQA, GAIA, HLE
from redraft_tasks.family import RESEARCH
from redraft_tasks.training import UNSEEN
from redraft_tasks.web.documents import UNSEARCHED

MISSING_CONFIDENCE = 100  # As officially.


def is_research(arm: Arm) -> bool:
    return arm.planned[0].task.family == RESEARCH


def _unjudged(arm: Arm) -> int:
    return sum(JUDGE_FAILURE in grade.details for grade in arm.grades())


def figures(arm: Arm) -> dict[str, float | None] | None:
    """In points. A case without an answer counts as 0, but has no part in calibration."""
    if not is_research(arm) or not arm.scores(arm.budget):
        return None
    selected = [
        [result.selected_grade(arm.budget) for result in results]
        for task, results in arm.by_task.items()
        if task.is_scored
    ]

    def mean_of(key: str, at_least: float | None = None) -> float:
        def value(grade: Verdict | None) -> float:
            figure = float(grade.details[key]) if grade else 0.0
            return figure if at_least is None else float(figure >= at_least)

        return 100 * fmean(fmean(map(value, seeds)) for seeds in selected)

    score, has_judge = (
        fmean(arm.scores(arm.budget).values()),
        JUDGE in arm.manifest.settings["roles"],
    )
    if arm.track == DEEPSEARCHQA:
        rates = {key: mean_of(key) for key in ("f1", "precision", "recall")}
        return {**rates, "fully_correct": mean_of("f1", at_least=1)}
    if arm.track == GAIA or not has_judge:
        judged = {"judged": None if _unjudged(arm) else mean_of("judged")} if has_judge else {}
        return {"exact_match": score, **judged}
    answered = [grade for seeds in selected for grade in seeds if grade]
    if arm.track != HLE or not answered:
        return {"accuracy": score}
    stated = [grade.details["confidence"] for grade in answered]
    confidences = [MISSING_CONFIDENCE if each is None else each for each in stated]
    whole, official = calibration_errors(confidences, [grade.score > 0 for grade in answered])
    return {"accuracy": score, "calibration_error": whole, "official_calibration_error": official}


def answers(arm: Arm) -> list[dict[str, Any]] | None:
    """The selected answers to a user's own questions. A benchmark's stay out of reports."""
    if not is_research(arm) or arm.track != QUESTIONS:
        return None
    found = []
    for case, result in arm.stored:
        grade = result.selected_grade(arm.budget)
        said = {k: grade and grade.details[k] for k in ("answer", "confidence", "evidences")}
        if grade and UNSEEN in grade.details:
            said["evidences"] = marked(said["evidences"], grade.details[UNSEEN])
        score = result.score(arm.budget) if case.task.is_scored else None
        found.append({"id": case.task.id, "seed": case.seed, **said, "score": score})
    return found


def warnings(arm: Arm) -> Iterator[str]:
    if not is_research(arm):
        return
    settings, tallies = arm.manifest.settings, arm.tallies()
    if arm.track in BENCHMARKS and len(arm.by_task) != (size := BENCHMARKS[arm.track].size):
        yield f"{counted(len(arm.by_task), 'question')}, where the benchmark has {size}"
    if unscored := sum(not task.is_scored for task in arm.by_task):
        yield f"{counted(unscored, 'question')} not scored, for want of a reference answer"
    if leaks := sum(count for kind, count in tallies.items() if kind.startswith("leaks_")):
        yield f"pages or search results withheld as copies of the questions: {leaks:,}"
    if unseen := tallies[UNSEEN]:
        yield f"cited addresses that their case never saw in a search result or visit: {unseen:,}"
    for kind in sorted(kind for kind in tallies if kind.startswith(UNSEARCHED)):
        yield f"not searched, since no text could be read: {kind.removeprefix(UNSEARCHED)}"
    for kind in ("searches", "scholar_searches", "visits"):
        if (failed := tallies[f"failed_{kind}"]) > tallies[kind] / 2:
            yield f"{failed} of {tallies[kind]} {kind.replace('_', ' ')} failed; check the service"
    if unjudged := _unjudged(arm):
        failed_on = counted(unjudged, "answer")
        yield f"the judge failed on {failed_on}, so there is no judged score; regrade it"
    if tallies["replay_misses"]:
        yield f"searches or visits that the replayed run lacks: {tallies['replay_misses']:,}"
    if unreadable := tallies["unreadable_reviews"]:
        yield f"{counted(unreadable, 'review')} could not be read; see --review-tokens"
    for key, whose in (("prompt_file", "task's"), ("judge_prompt_file", "judge's")):
        if settings[key]:
            yield f"the {whose} prompt came from {settings[key]}"
    if arm.manifest.grading:
        yield "regraded since it was run"
