"""The family, as the rest of Redraft sees it."""

from redraft_tasks.family import Family


class Research(Family):
    pass


FAMILY = Research("research")
