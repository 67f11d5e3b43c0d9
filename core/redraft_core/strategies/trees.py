"""The rules by which a tree grows: which round the next one continues."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple


class Node(NamedTuple):
    """A round that has ended. A list of them is numbered from 1."""

    parent: int | None
    rank: float | None
    is_full: bool = False
    """Its conversation no longer fits the model's window."""


class Tree(ABC):
    """One serves one case, so each list of nodes that it is given continues the one before."""

    forks = True
    """A round may be continued more than once, so each works on a copy of its parent's files."""
    tells_of_siblings = False

    @abstractmethod
    def parent(self, nodes: Sequence[Node], number: int, dice: Random) -> int | None:
        """For the round of that number. None makes it a draft, which starts afresh."""

    def independent(self, ended: int) -> int:
        """How many of the next rounds need nothing from each other."""
        return 1

    def rounds_left(self, number: int, budget: int) -> int:
        """The most that the branch of this round can still have, the round included."""
        return budget - number + 1

    def dead_ends(self, nodes: Sequence[Node]) -> set[int]:
        """The rounds that will never be continued, whatever the budget."""
        return set()


@dataclass(frozen=True)
class Parallel(Tree):
    """Chains that take the rounds in turns. One whose context is full starts afresh."""

    width: int
    forks = False

    def parent(self, nodes: Sequence[Node], number: int, dice: Random) -> int | None:
        before = number - self.width
        return before if before > 0 and not nodes[before - 1].is_full else None

    def independent(self, ended: int) -> int:
        return self.width

    def rounds_left(self, number: int, budget: int) -> int:
        return (budget - number) // self.width + 1


class Greedy(Tree):
    """AIDE's rule (arXiv 2502.13138), with its defaults."""

    tells_of_siblings = True
    CHANCE_OF_A_REPAIR, MOST_REPAIRS_BEHIND = 0.5, 3

    def __init__(self, width: int) -> None:
        self.width, self._seen, self._best = width, 0, 0
        self._repairs: dict[int | None, int] = {}
        """By failed round, the repairs in a row that led to it."""
        self._failed_leaves: list[int] = []

    def parent(self, nodes: Sequence[Node], number: int, dice: Random) -> int | None:
        if number <= self.width:
            return None
        self._read_new(nodes)
        if dice.random() < self.CHANCE_OF_A_REPAIR and (failed := self._repairable(nodes)):
            return dice.choice(failed)
        return None if not self._best or nodes[self._best - 1].is_full else self._best

    def independent(self, ended: int) -> int:
        return max(1, self.width - ended)

    def dead_ends(self, nodes: Sequence[Node]) -> set[int]:
        self._read_new(nodes)
        return set(range(1, len(nodes) + 1)) - {self._best, *self._repairable(nodes)}

    def _read_new(self, nodes: Sequence[Node]) -> None:
        for number, (parent, rank, _) in enumerate(nodes[self._seen :], self._seen + 1):
            if parent in self._failed_leaves:
                self._failed_leaves.remove(parent)
            if rank is None:
                self._repairs[number] = self._repairs.get(parent, -1) + 1
                if self._repairs[number] <= self.MOST_REPAIRS_BEHIND:
                    self._failed_leaves.append(number)
            elif not self._best or rank > (nodes[self._best - 1].rank or 0):
                self._best = number
        self._seen = len(nodes)

    def _repairable(self, nodes: Sequence[Node]) -> list[int]:
        return [number for number in self._failed_leaves if not nodes[number - 1].is_full]


class Adaptive(Tree):
    """AB-MCTS-A (arXiv 2503.04412), with Beta posteriors."""

    PRIOR = 0.5

    def __init__(self) -> None:
        self._seen, self._children = 0, defaultdict[int, list[int]](list)

    def parent(self, nodes: Sequence[Node], number: int, dice: Random) -> int | None:
        # By number, where 0 is the root. Each new rank moves the scores of all other rounds.
        scores = [0, *percentiles([node.rank for node in nodes])]
        won_below, count_below = [0.0] * len(scores), [0] * len(scores)
        for each in range(len(nodes), 0, -1):
            above = nodes[each - 1].parent or 0
            won_below[above] += scores[each] + won_below[each]
            count_below[above] += 1 + count_below[each]
        for each, node in enumerate(nodes[self._seen :], self._seen + 1):
            self._children[node.parent or 0].insert(0, each)
        self._seen = len(nodes)

        def draw(won: float, count: int) -> float:
            return dice.betavariate(self.PRIOR + won, self.PRIOR + count - won)

        def draw_for(child: int) -> float:
            return draw(scores[child] + won_below[child], 1 + count_below[child])

        at = 0
        while open_children := [n for n in self._children[at] if not nodes[n - 1].is_full]:
            children = self._children[at]
            widening = draw(sum(scores[n] for n in children), len(children))
            if widening > draw(
                sum(won_below[n] for n in children), count_below[at] - len(children)
            ):
                break
            at = max(open_children, key=draw_for)
        return at or None


def percentiles(ranks: Sequence[float | None]) -> list[float]:
    """Each rank's place among all, from 0 to 1, since feedback has no common scale.

    An invalid candidate gets 0, and equal ranks get the middle of their places.
    """
    valid, count = sorted(rank for rank in ranks if rank is not None), len(ranks)
    ends = dict(zip(valid, range(count - len(valid) + 1, count + 1), strict=True))
    places: dict[float | None, float] = {None: 0}
    start = count - len(valid)
    for rank, end in ends.items():
        places[rank], start = (start + end) / 2 / count, end
    return [places[rank] for rank in ranks]
