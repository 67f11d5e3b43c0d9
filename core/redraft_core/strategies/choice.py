"""Chooses a case's strategy."""

from redraft_core.loop.loop import Strategy
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.task import Task
from redraft_core.strategies.chain import Chain
from redraft_core.strategies.restart import Restart
from redraft_core.strategies.review import Review


def strategy_for(task: Task, settings: LoopSettings) -> Strategy:
    if settings.control == "restart":
        return Restart()
    # A review is feedback, so the control `blind` goes without it.
    return Review(task.reviewer) if task.reviewer and not settings.control else Chain()
