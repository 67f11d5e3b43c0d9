"""The family, as the rest of Redraft sees it."""

from redraft_tasks.family import Family
from redraft_tasks.training import TrainingRules


class Competitions(Family):
    training = TrainingRules(ranks_are_points=False)


FAMILY = Competitions("competition")
