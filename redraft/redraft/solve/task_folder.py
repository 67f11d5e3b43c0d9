"""A task's folder as a problem: the selected candidate is handed over as a file."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redraft.solve.problem import Best, Solution
from redraft_core.store.outcomes import Verdict
from redraft_core.store.run import BEST, Case, TaskEntry, cases, read_manifest
from redraft_tasks.family import FLOOR, SCORER_FAULT, SPREAD, Family
from redraft_tasks.planning import RunPlan, track_plans
from redraft_tasks.settings import RunSettings


@dataclass(frozen=True)
class TaskProblem:
    path: Path
    family: Family[Any]

    def describe(self) -> dict[str, Any]:
        return {"task": self.path.resolve(), "kind": self.family.name}

    async def plan(self, run: Path, settings: RunSettings) -> RunPlan:
        return track_plans({str(self.path.resolve()): settings})[0]

    def keep(self, run: Path, best: Best) -> Path | None:
        for file in best.case.folder.glob(f"{BEST}.*"):
            return Path(shutil.copyfile(file, run / file.name))
        return None

    async def conclude(self, run: Path, best: Best | None, settings: RunSettings) -> Solution:
        result = best and best.case.result()
        grade = result.rounds[best.round_number - 1].grade if best and result else None
        if not (best and result and grade):
            start = _start(next(cases(run, read_manifest(run))))
            said = f"No valid candidate. `redraft report {run}` shows what the model did."
            lines = [("Start", _described(start))] if start else []
            baseline = _value(start) if start else None
            return Solution(baseline, baseline, False, {}, {}, [*lines, ("Result", said)])
        task, start, kept = best.case.task, _start(best.case), self.keep(run, best)
        least = max(start.score if start else 0, grade.details.get(FLOOR, 0))
        noise, fault = _noise(task, grade, start or grade), grade.details.get(SCORER_FAULT)
        improved = grade.status == "ok" and grade.score > least + noise and not fault
        lines = [("Start", _described(start))] if start else []
        lines.append(("Agent", f"{_described(grade)}, in round {best.round_number}"))
        verdict = "A gain" if improved else "No gain"
        verdict += " over the start" if start else f" over a score of {least:.3g}"
        verdict += f", beyond a noise of {noise:.2g} points." if noise else ", measured once."
        lines.append(("Result", f"{verdict} {fault or ''}".strip()))
        if task.feedback_is_grade:
            lines.append(("Note", "The agent saw this very score. Nothing was held out."))
        facts = {
            "metric": grade.metric or "score",
            "candidate": _value(grade),
            "score": grade.score,
            "round": best.round_number,
            "feedback_is_grade": task.feedback_is_grade,
        }
        baseline = _value(start) if start else None
        values = baseline, _value(start if start and not improved else grade)
        return Solution(*values, improved, {BEST: kept} if kept else {}, facts, lines)


def _start(case: Case) -> Verdict | None:
    result = case.result()
    return result.start if result and result.start and result.start.status == "ok" else None


def _noise(task: TaskEntry, grade: Verdict, start: Verdict) -> float:
    """In points: twice a table's larger standard error, or how far the scorer moves by chance."""
    admitted = task.calibration.noise if task.calibration else 0
    # A perfect score on a few rows has no error of its own.
    error = max(each.details.get("standard_error", 0) for each in (grade, start))
    return float(max(admitted, 2 * error, grade.details.get(SPREAD, 0)))


def _value(grade: Verdict) -> float:
    return grade.score if grade.value is None else grade.value


def _described(grade: Verdict) -> str:
    raw = "" if grade.value is None else f" ({grade.metric} {grade.value:.6g})"
    return f"{grade.score:.1f} of 100{raw}" + ("" if grade.status == "ok" else f", {grade.status}")
