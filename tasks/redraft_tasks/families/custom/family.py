"""Tasks that a user writes in Python. They run in the user's own process."""

from redraft_tasks.family import Family
from redraft_tasks.selection import TrackSettings


class CustomTasks(Family[TrackSettings]):
    ignores = frozenset({"backend", "image", "ray", "data_root", "data_path"})


FAMILY = CustomTasks("custom", TrackSettings)
