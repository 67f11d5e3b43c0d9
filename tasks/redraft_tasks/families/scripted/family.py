"""The family, as the rest of Redraft sees it."""

from redraft_tasks.family import Family


class Scripted(Family):
    pass


FAMILY = Scripted("scripted")
