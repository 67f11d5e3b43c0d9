"""The family, as the rest of Redraft sees it."""

from redraft_core.runner.cases import Player
from redraft_tasks.family import Family


class Harnesses(Family):
    training = None

    def player(self) -> Player:
        from redraft_tasks.families.harness.player import HarnessPlayer

        return HarnessPlayer()


FAMILY = Harnesses("harness")
