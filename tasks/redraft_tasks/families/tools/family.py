"""The family, as the rest of Redraft sees it."""

from typing import Any

from redraft_tasks.admission import AdmissionRules
from redraft_tasks.families.tools.training import ToolTraining
from redraft_tasks.family import Family


class ToolTasks(Family):
    training = ToolTraining(
        if_below_100="not_verified", is_judged_by_rounds=False, has_own_split=True
    )

    @property
    def admission(self) -> AdmissionRules[Any]:
        from redraft_tasks.families.tools.admission import ToolAdmission

        return ToolAdmission()


FAMILY = ToolTasks("tools")
