"""The family, as the rest of Redraft sees it."""

from typing import Any

from redraft_tasks.admission import AdmissionRules
from redraft_tasks.family import Family
from redraft_tasks.training import TrainingRules


class Scripted(Family):
    @property
    def admission(self) -> AdmissionRules[Any]:
        from redraft_tasks.families.scripted.admission import ScriptedAdmission

        return ScriptedAdmission()

    @property
    def training(self) -> TrainingRules:
        from redraft_tasks.families.scripted.training import ScriptedTraining

        return ScriptedTraining(has_own_scorer=True, brief_shows_start=True)


FAMILY = Scripted("scripted")
