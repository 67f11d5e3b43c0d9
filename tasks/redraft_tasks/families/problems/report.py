"""The figures that Frontier-CS reports, and what would make them mislead."""

from collections.abc import Iterator
from statistics import fmean

from redraft_core.base.console import counted
from redraft_core.store.run import Result, TaskEntry
from redraft_tasks.families.problems.frontier import broken_at
from redraft_tasks.reports import FamilyReport, RunView, coding_conditions


def report(run: RunView) -> FamilyReport:
    if not run.results:
        return FamilyReport()

    def unbounded_score(task: TaskEntry, result: Result) -> float:
        if not (grade := result.selected_grade(run.budget)):
            return 0
        # A broken checker's unbounded score can be in the billions.
        return grade.score if task.id in broken_at(task.revision) else grade.value or 0

    first, last = (fmean(run.scores(budget).values()) for budget in (1, run.budget))
    unbounded = fmean(fmean(unbounded_score(t, r) for r in own) for t, own in run.by_task.items())
    compilers = sorted({grade.details["compiler"] for grade in run.grades})
    figures = {"first_attempt": first, "iterated": last, "iterated_unbounded": unbounded}
    return FamilyReport(
        figures={"frontier": {**figures, "compilers": compilers}},
        headlines=[
            f"{run.starred_label}: first attempt {first:.2f}, "
            f"iterated {last:.2f} (unbounded {unbounded:.2f}).",
            *(f"Judged with {compiler}." for compiler in compilers),
        ],
        warnings=list(_warnings(run)),
        conditions=coding_conditions(run),
    )


def _warnings(run: RunView) -> Iterator[str]:
    for task in run.by_task:
        if fault := broken_at(task.revision).get(task.id):
            yield f"problem {task.id} is broken at commit {task.revision}: {fault}"
    if slow := sum("wall_time_limit" in grade.details.get("cases", ()) for grade in run.grades):
        yield f"{counted(slow, 'submission')} passed the wall-clock limit, and not the CPU limit"
    if busy := sum(bool(grade.details.get("was_busy")) for grade in run.grades):
        submissions = counted(busy, "submission")
        yield f"{submissions} judged on a busy machine, which costs timed searches score"
