"""The figures that each benchmark's owners report, and what would make them mislead."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean, stdev

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.store.outcomes import JUDGE_ERROR, Verdict
from redraft_core.store.run import TaskEntry
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.harness import is_subset
from redraft_eval.analysis.robustness import is_tool_use
from redraft_graders.mle import MEDALS
from redraft_tasks.families.competitions.lite import LITE, MLE_LITE
from redraft_tasks.families.problems.frontier import FRONTIER_CS, REVISION, SIZE, broken_at, is_at
from redraft_tasks.family import COMPETITION, PROBLEM

OFFICIAL_SEEDS = 3
Seed = dict[TaskEntry, Verdict | None]


class Frontier(Struct):
    first_attempt: float
    iterated: float
    iterated_unbounded: float
    compilers: list[str]


class Medals(Struct):
    """Percentages of the competitions, as a mean over complete seeds."""

    competitions: int
    seeds: int
    any_medal: float | None = None
    standard_error: float | None = None
    without_leaks: float | None = None
    rates: dict[str, float] = {}


def track_name(arm: Arm) -> str:
    if is_subset(arm):
        return f"{arm.track}-subset"
    is_partial = arm.track == MLE_LITE and len(arm.by_task) < len(LITE)
    return "mle-subset" if is_partial else arm.track


def frontier(arm: Arm) -> Frontier | None:
    if not arm.results or arm.planned[0].task.family != PROBLEM:
        return None
    first, last = (fmean(arm.scores(budget).values()) for budget in (1, arm.budget))

    def unbounded_on(task: TaskEntry, grade: Verdict | None) -> float:
        """A broken checker's can be in the billions."""
        return (grade.score if _fault_of(task) else grade.value or 0) if grade else 0

    unbounded = fmean(
        fmean(unbounded_on(task, result.selected_grade(arm.budget)) for result in results)
        for task, results in arm.by_task.items()
    )
    return Frontier(first, last, unbounded, sorted({g.details["compiler"] for g in arm.grades()}))


def is_another_set(arm: Arm) -> bool:
    """Frontier-CS at a commit that is not known to have the problems of the published figure."""
    tasks = {case.task for case in arm.planned}
    revisions = {task.revision for task in tasks} - {None, "unknown"}
    is_elsewhere = any(not is_at(revision, REVISION) for revision in revisions)
    return arm.track == FRONTIER_CS and is_elsewhere and len(tasks) != SIZE


def _fault_of(task: TaskEntry) -> str | None:
    return broken_at(task.revision).get(task.id) if task.family == PROBLEM else None


def medals(arm: Arm) -> Medals | None:
    if not arm.results or arm.planned[0].task.family != COMPETITION:
        return None
    tasks = {case.task for case in arm.planned}
    by_seed: dict[int, Seed] = defaultdict(dict)
    for case, result in arm.stored:
        by_seed[case.seed][case.task] = result.selected_grade(arm.budget)
    seeds = [seed for seed in by_seed.values() if len(seed) == len(tasks)]
    if not seeds:
        return Medals(len(tasks), 0)

    def rates(holds: Callable[[Verdict], object], among: set[TaskEntry] = tasks) -> list[float]:
        return [100 * fmean(bool((g := seed[t]) and holds(g)) for t in among) for seed in seeds]

    def mean_with(key: str, value: object) -> float:
        return fmean(rates(lambda grade: grade.details[key] == value))

    any_medal, sound = rates(lambda grade: grade.score), {task for task in tasks if not task.leak}
    return Medals(
        competitions=len(tasks),
        seeds=len(seeds),
        any_medal=fmean(any_medal),
        standard_error=stdev(any_medal) / math.sqrt(len(seeds)) if len(seeds) > 1 else None,
        without_leaks=fmean(rates(lambda g: g.score, sound)) if set() < sound < tasks else None,
        rates={
            **{medal: mean_with("medal", medal) for medal in MEDALS},
            "above_median": mean_with("above_median", True),
            "valid": fmean(rates(lambda grade: True)),
        },
    )


def warnings(arm: Arm) -> Iterator[str]:
    for task in arm.by_task:
        if task.leak:
            yield f"{task.id} has a known leak: {task.leak}"
        if fault := _fault_of(task):
            yield f"problem {task.id} is broken at commit {task.revision}: {fault}"
    if shown := sum(task.feedback_is_grade for task in arm.by_task):
        tasks = counted(shown, "task")
        yield f"the agent sees the graded score on {tasks}, so its best submission counts"
    if arm.track == MLE_LITE != track_name(arm):
        yield f"a subset, with only {len(arm.by_task)} of the {len(LITE)} competitions"
    has_failed = any(result.status == "failed" for result in arm.results)
    if (found := medals(arm)) and (found.seeds < OFFICIAL_SEEDS or has_failed):
        yield f"an official figure needs {OFFICIAL_SEEDS} complete seeds"
    grades = arm.grades()
    if not is_tool_use(arm) and (faults := sum(g.status == JUDGE_ERROR for g in grades)):
        yield f"a checker crashed, timed out or was misread on {counted(faults, 'submission')}"
    if slow := sum("wall_time_limit" in grade.details.get("cases", ()) for grade in grades):
        yield f"{counted(slow, 'submission')} passed the wall-clock limit, and not the CPU limit"
    if busy := sum(bool(grade.details.get("was_busy")) for grade in grades):
        yield (
            f"{counted(busy, 'submission')} judged on a busy machine, "
            "which costs timed searches score"
        )
    if is_another_set(arm):
        yield f"not the {SIZE} problems of commit {REVISION[:7]}, so no published figure applies"
