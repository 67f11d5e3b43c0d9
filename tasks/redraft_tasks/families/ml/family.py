"""The family, as the rest of Redraft sees it."""

from typing import Any

from redraft_tasks.admission import AdmissionRules
from redraft_tasks.family import Family
from redraft_tasks.training import TrainingRules

_SHIPPED_TABLES = (
    r"\b(?:load_(?:iris|wine|digits|diabetes|breast_cancer)|fetch_openml|statsmodels\.datasets)\b"
)
"""Libraries hold the built-in tables, with their labels."""


class Tables(Family):
    training = TrainingRules(
        is_tabular=True, brief_shows_start=True, answer_pattern=_SHIPPED_TABLES
    )

    @property
    def admission(self) -> AdmissionRules[Any]:
        from redraft_tasks.families.ml.admission import TableAdmission

        return TableAdmission()


FAMILY = Tables("table")
