"""Chooses how a case is played."""

from redraft_core.loop.loop import Loop, Strategy
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.task import Task
from redraft_core.strategies.chain import Chain
from redraft_core.strategies.critique import Critique
from redraft_core.strategies.reflexion import Reflexion
from redraft_core.strategies.restart import Restart
from redraft_core.strategies.review import Review
from redraft_core.strategies.search import Search
from redraft_core.strategies.trees import Adaptive, Greedy, Parallel, Tree


def strategy_for(task: Task, settings: LoopSettings) -> Strategy:
    """In a tree, this is how each branch goes on from one round to the next."""
    if settings.control == "restart" or task.rules.starts_afresh:
        return Restart()
    if settings.strategy == "reflexion":
        return Reflexion() if task.submit else Critique()
    # A review is feedback, so the control `blind` goes without it.
    return Review(task.reviewer) if task.reviewer and not settings.control else Chain()


async def play(case: Loop, at_once: int = 1) -> None:
    """`at_once` is the most branches that may wait for the model together."""
    width = case.settings.width or 1
    trees: dict[str, Tree] = {
        "parallel": Parallel(width),
        "greedy": Greedy(width),
        "adaptive": Adaptive(),
    }
    tree = trees.get(case.settings.strategy)
    await (Search(case, tree, at_once) if tree else case).run()
