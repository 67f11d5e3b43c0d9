"""Admits a problem. Its checker is its own, and may demand that a reference pass every test."""

from redraft_tasks.admission import AdmissionRules
from redraft_tasks.families.problems.task import ProblemTask


class ProblemAdmission(AdmissionRules[ProblemTask]):
    has_own_scorer = True

    def is_exact(self, task: ProblemTask) -> bool:
        return task.problem.spec.exact
