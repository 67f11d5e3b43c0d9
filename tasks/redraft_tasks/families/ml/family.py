"""The family, as the rest of Redraft sees it."""

from redraft_tasks.family import Family


class Tables(Family):
    pass


FAMILY = Tables("table")
