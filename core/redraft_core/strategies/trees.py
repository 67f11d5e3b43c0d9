"""The rules by which a tree grows: which round the next one continues."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from redraft_core.store.trajectory import highest


class Node(NamedTuple):
    """A round that has ended. A list of them is numbered from 1."""

    parent: int | None
    rank: float | None
    is_full: bool = False
    """Its conversation no longer fits the model's window."""


class Tree(ABC):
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


@dataclass(frozen=True)
class Greedy(Tree):
    """AIDE's rule (arXiv 2502.13138), with its defaults."""

    width: int
    tells_of_siblings = True
    CHANCE_OF_A_REPAIR, MOST_REPAIRS_BEHIND = 0.5, 3

    def parent(self, nodes: Sequence[Node], number: int, dice: Random) -> int | None:
        if number <= self.width:
            return None
        if dice.random() < self.CHANCE_OF_A_REPAIR and (failed := self._repairable(nodes)):
            return dice.choice(failed)
        return self._improvable(nodes)

    def independent(self, ended: int) -> int:
        return max(1, self.width - ended)

    def dead_ends(self, nodes: Sequence[Node]) -> set[int]:
        return set(range(1, len(nodes) + 1)) - {_best(nodes), *self._repairable(nodes)}

    def _improvable(self, nodes: Sequence[Node]) -> int | None:
        best = _best(nodes)
        return None if not best or nodes[best - 1].is_full else best

    def _repairable(self, nodes: Sequence[Node]) -> list[int]:
        repairs: dict[int, int] = {}
        """By failed round, the repairs in a row that led to it."""
        for number, node in enumerate(nodes, 1):
            if node.rank is None:
                repairs[number] = repairs[node.parent] + 1 if node.parent in repairs else 0
        continued = {node.parent for node in nodes}
        return [
            number
            for number, behind in repairs.items()
            if behind <= self.MOST_REPAIRS_BEHIND
            if number not in continued and not nodes[number - 1].is_full
        ]


class Adaptive(Tree):
    """AB-MCTS-A (arXiv 2503.04412), with Beta posteriors."""

    PRIOR = 0.5

    def parent(self, nodes: Sequence[Node], number: int, dice: Random) -> int | None:
        scores = dict(enumerate(percentiles([node.rank for node in nodes]), 1))
        children: dict[int | None, list[int]] = {each: [] for each in (None, *scores)}
        below: dict[int, list[float]] = {each: [] for each in scores}
        for each, node in reversed(list(enumerate(nodes, 1))):
            children[node.parent].append(each)
            if node.parent:
                below[node.parent] += [scores[each], *below[each]]

        def draw(seen: Sequence[float]) -> float:
            won = sum(seen)
            return dice.betavariate(self.PRIOR + won, self.PRIOR + len(seen) - won)

        at = None
        while open_children := [each for each in children[at] if not nodes[each - 1].is_full]:
            widening = draw([scores[each] for each in children[at]])
            if widening > draw([score for each in children[at] for score in below[each]]):
                break
            at = max(open_children, key=lambda each: draw([scores[each], *below[each]]))
        return at


def percentiles(ranks: Sequence[float | None]) -> list[float]:
    """Each rank's place among all, from 0 to 1, since feedback has no common scale.

    An invalid candidate gets 0, and equal ranks get the middle of their places.
    """
    valid = sorted(rank for rank in ranks if rank is not None)
    invalid = len(ranks) - len(valid)

    def place(rank: float) -> float:
        return invalid + (bisect_left(valid, rank) + bisect_right(valid, rank)) / 2

    return [0 if rank is None else place(rank) / len(ranks) for rank in ranks]


def _best(nodes: Sequence[Node]) -> int | None:
    return highest(node.rank for node in nodes)
