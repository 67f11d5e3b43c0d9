"""The family, as the rest of Redraft sees it."""

from redraft_tasks.family import Family


class Problems(Family):
    pass


FAMILY = Problems("problem")
