"""The family, as the rest of Redraft sees it."""

from typing import Any

from redraft_tasks.admission import AdmissionRules
from redraft_tasks.family import Family
from redraft_tasks.training import TrainingRules


class Problems(Family):
    training = TrainingRules(has_own_scorer=True, brief_shows_start=True, invalid_is_worthless=True)

    @property
    def admission(self) -> AdmissionRules[Any]:
        from redraft_tasks.families.problems.admission import ProblemAdmission

        return ProblemAdmission()


FAMILY = Problems("problem")
