"""Paired differences: against the first budget, against the controls, and between runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from redraft_core.files import differences
from redraft_core.run import TaskEntry
from redraft_eval.arms import Arm, unlike_conditions
from redraft_eval.curves import point
from redraft_eval.intervals import Interval, difference_interval

Kind = Literal["rounds", "control", "run"]
_TOPICS = {
    "judge": r"roles\.judge|judge_prompt",
    "skills": r"skills",
    "tools": r"(search|pages|corpus|replay|allow_hosts|code_interpreter|network|actions|image) ",
    "settings": "",
}


class Difference(Struct):
    kind: Kind
    against: str
    points: float
    interval: Interval
    is_clear: bool
    """The interval leaves out 0."""
    tasks: int
    sources: int
    rounds: int
    """This run's budget in the comparison."""


def compare(arm: Arm, arms: Sequence[Arm]) -> list[Difference]:
    return list(filter(None, _comparisons(arm, arms)))


def _comparisons(arm: Arm, arms: Sequence[Arm]) -> Iterator[Difference | None]:
    first = arm.budgets[0] if arm.settings.independent_budgets else 1
    if first < arm.budget:
        yield _paired("rounds", f"round {first}", arm, arm.budget, arm.scores(first))
    for control, mismatches in arm.controls(arms):
        if mismatches:
            continue
        baseline = control.scores(arm.budget)
        yield _paired("control", str(control.control), arm, arm.budget, baseline)
        if control.control == "restart" and baseline and (rounds := _as_cheap(arm, control)):
            yield _paired("control", "restart, for no more tokens", arm, rounds, baseline)
    for other in _rivals(arm, arms):
        rounds = _shared_budget(arm, other)
        yield _paired("run", other.label, arm, rounds, other.scores(rounds))


def warnings(arm: Arm, arms: Sequence[Arm]) -> Iterator[str]:
    for control, mismatches in arm.controls(arms):
        if mismatches:
            yield f"not compared with {control.folder}, where {mismatches[0]}"
        elif not _shared_tasks(arm, control):
            yield f"not compared with {control.folder}, which has finished none of its tasks"
    for other in _rivals(arm, arms):
        if not _shared_tasks(arm, other):
            yield f"not compared with {other.label}, as they have finished no task with equal data"
            continue
        for topic, unlike in _unlike(other, arm).items():
            yield f"not run as {other.label} was, in its {topic}: {'; '.join(unlike)}"
        if arm.budget != other.budget:
            yield (
                f"compared with {other.label} at {_shared_budget(arm, other)} rounds, as their "
                f"budgets are {arm.budget} and {other.budget}"
            )
        if any(result.status == "failed" for result in (*arm.results, *other.results)):
            yield f"failed cases count as 0 in its difference from {other.label}"


def _rivals(arm: Arm, arms: Sequence[Arm]) -> list[Arm]:
    """The runs named before it, so that each pair is compared once."""
    earlier = arms[: arms.index(arm)] if not arm.control else ()
    return [other for other in earlier if other.track == arm.track and not other.control]


def _shared_budget(arm: Arm, other: Arm) -> int:
    return min(arm.budget, other.budget)


def _identity(task: TaskEntry) -> tuple[str, str]:
    return task.id, task.checksum


def _shared_tasks(arm: Arm, other: Arm) -> set[tuple[str, str]]:
    return set(map(_identity, arm.by_task)) & set(map(_identity, other.by_task))


def _as_cheap(arm: Arm, control: Arm) -> int | None:
    """The largest budget at which it spends no more than the control, unless that is its last."""

    def tokens(of: Arm, rounds: int) -> float | None:
        at = point(of, rounds) if of.scores(rounds) else None
        return at.tokens / at.cases if at and at.tokens else None

    limit = tokens(control, control.budget) or 0
    budgets = arm.budgets if arm.settings.independent_budgets else range(1, arm.budget + 1)
    rounds = next((n for n in reversed(budgets) if 0 < (tokens(arm, n) or 0) <= limit), None)
    return None if rounds == arm.budget else rounds


def _paired(
    kind: Kind, against: str, arm: Arm, rounds: int, baseline: Mapping[TaskEntry, float]
) -> Difference | None:
    theirs = {_identity(task): score for task, score in baseline.items()}
    ours = {task: score for task, score in arm.scores(rounds).items() if _identity(task) in theirs}
    if not ours:
        return None
    gaps = [score - theirs[_identity(task)] for task, score in ours.items()]
    sources = [task.source for task in ours]
    low, high = interval = difference_interval(gaps, sources)
    sizes = len(gaps), len(set(sources))
    return Difference(kind, against, fmean(gaps), interval, not low <= 0 <= high, *sizes, rounds)


def _unlike(earlier: Arm, arm: Arm) -> dict[str, list[str]]:
    """By topic, what but the model differs."""
    found: dict[str, list[str]] = {}
    theirs, ours = ({case.task.id: case.task for case in each.planned} for each in (earlier, arm))
    pairs = [(theirs[name], ours[name]) for name in theirs.keys() & ours.keys()]
    if changed := sum(old.checksum != new.checksum for old, new in pairs):
        found["data"] = [f"{changed} tasks have other contents, and are left out"]
    if apart := len(theirs.keys() ^ ours.keys()):
        found.setdefault("data", []).append(f"{apart} tasks are in only one, and are left out")
    unlike = unlike_conditions(earlier.manifest, arm.manifest)
    if all(servings := [each.manifest.origin.serving for each in (earlier, arm)]):
        unlike += differences(*({"serve.version": each and each.version} for each in servings))
    for change in unlike:
        topic = next(topic for topic, start in _TOPICS.items() if re.match(start, change))
        found.setdefault(topic, []).append(change)
    if any((old.prompts, old.image) != (new.prompts, new.image) for old, new in pairs):
        topic = "skills" if "skills" in found else "tools"
        found.setdefault(topic, []).append("the prompts, tools, skills, corpus or image differ")
    return found
