"""A problem whose tests are passed or failed demands that each reference pass them all."""

from redraft_tasks.admission import AdmissionRules
from redraft_tasks.families.problems.task import ProblemTask


class ProblemAdmission(AdmissionRules[ProblemTask]):
    def is_exact(self, task: ProblemTask) -> bool:
        return task.problem.spec.exact
