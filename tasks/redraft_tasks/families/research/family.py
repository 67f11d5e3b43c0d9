"""The family, as the rest of Redraft sees it."""

from redraft_tasks.family import Family
from redraft_tasks.training import TrainingRules


class Research(Family):
    @property
    def training(self) -> TrainingRules:
        from redraft_tasks.families.research.training import ResearchTraining

        return ResearchTraining(if_below_100="wrong_answer", ranks_are_confidence=True)


FAMILY = Research("research")
