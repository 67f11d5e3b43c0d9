"""What a `parallel` run would have scored with fewer or shorter chains.

Its chains do not see each other, so any of them, cut to any length, make a smaller run.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from math import comb
from statistics import fmean
from typing import NamedTuple

from redraft_core.base.intervals import Interval
from redraft_core.store.events import OVERFLOW
from redraft_core.store.outcomes import JUDGE_ERROR
from redraft_core.store.run import Result, TaskEntry
from redraft_tasks.reports import Scores

Cases = Sequence[tuple[TaskEntry, Result]]


class Split(NamedTuple):
    """As `--rounds` and `--width` give it: the first chains get the rounds that are left over."""

    rounds: int
    width: int

    @property
    def depths(self) -> list[int]:
        return [len(range(chain, self.rounds, self.width)) for chain in range(self.width)]

    def contains(self, other: "Split") -> bool:
        pairs = zip(other.depths, self.depths, strict=False)
        return other.width <= self.width and all(needed <= had for needed, had in pairs)


class Bounds(NamedTuple):
    """Each task's score. The two differ where rounds or grades that it needs are missing."""

    low: Scores
    high: Scores


class Chains:
    """One case, with each chain's best round and tokens at every depth. All splits read them."""

    def __init__(self, task: TaskEntry, result: Result, run: Split) -> None:
        self.task, self.result, self.run = task, result, run
        # A case whose brief does not fit the context would have got no further in any run.
        lacks_rounds = len(result.rounds) < run.rounds and result.ending != OVERFLOW
        self.is_cut = lacks_rounds or result.ending == "accepted"
        self.lacks_a_grade = any(r.grade and r.grade.status == JUDGE_ERROR for r in result.rounds)
        self._bests, self._tokens = list[list[int | None]](), list[list[int | None]]()
        for chain in range(run.width):
            places = range(chain, min(run.rounds, len(result.rounds)), run.width)
            self._bests.append(list(accumulate([None, *places], self._better)))
            tokens = (spent.tokens for spent in result.spent[chain :: run.width])
            self._tokens.append(list(accumulate([0, *tokens], _added)))

    def best(self, chain: int, depth: int) -> int | None:
        """The place of the round that the selector would pick from the start of a chain."""
        return self._bests[chain][min(depth, len(self._bests[chain]) - 1)]

    def tokens(self, split: Split) -> int | None:
        depths, is_complete = self.played(split)
        counts = (self._tokens[chain][depth] for chain, depth in enumerate(depths))
        return reduce(_added, counts) if is_complete else None

    def played(self, split: Split) -> tuple[list[int], bool]:
        """How deep the first chains go within the split, and whether they would go no deeper."""
        result, width, count = self.result, self.run.width, len(self.result.rounds)
        last_turn = range(max(0, count - width), count)  # These may have run side by side.
        if result.ending in ("time_spent", "calls_spent"):  # It may have cost them a candidate.
            while count - 1 in last_turn and result.rounds[count - 1].rank is None:
                count -= 1
        depths = [min(most, len(range(n, count, width))) for n, most in enumerate(split.depths)]
        best = (result.rounds[-1].selected or 0) - 1 if result.rounds else -1
        depth, chain = divmod(best, width)
        has_the_best = best in last_turn and chain < len(depths) and depth < depths[chain]
        is_accepted = result.ending == "accepted" and has_the_best
        return depths, is_accepted or sum(depths) == split.rounds or result.ending == OVERFLOW

    def _better(self, best: int | None, place: int | None) -> int | None:
        rounds = self.result.rounds
        if place is None or (rank := rounds[place].rank) is None:
            return best
        return place if best is None or rank > (rounds[best].rank or 0) else best


def _added(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other


def estimate(cases: Sequence[Chains], split: Split) -> Bounds:
    """Each case counts with its exact mean over all choices of chains, if that is fair.

    It is not once a case has ended early, since a good round then hides the other chains' later
    ones. The first chains then stand for the split in every case, as they were not chosen by
    how they fared.
    """
    ended_early = any(case.result.status == "done" and case.is_cut for case in cases)
    by_task = defaultdict(list)
    for case in cases:
        if ended_early or case.is_cut or case.lacks_a_grade:
            by_task[case.task].append(_of_first_chains(case, split))
        else:
            by_task[case.task].append((score := _over_all_chains(case, split), score))
    low, high = (
        {task: fmean(each[end] for each in own) for task, own in by_task.items()} for end in (0, 1)
    )
    return Bounds(low, high)


def tokens(cases: Sequence[Chains], split: Split) -> float | None:
    """The mean of a case, unless one lacks a round or a count."""
    counts = [case.tokens(split) for case in cases if case.result.status == "done"]
    return fmean(n or 0 for n in counts) if counts and all(counts) else None


def _of_first_chains(case: Chains, split: Split) -> Interval:
    """A missing round may have been selected, with any grade that its feedback allows."""
    depths, is_complete = case.played(split)
    bests = (case.best(chain, depth) for chain, depth in enumerate(depths))
    valid = [case.result.rounds[n] for n in sorted(n for n in bests if n is not None)]
    grade = max(valid, key=lambda each: each.rank or 0).grade if valid else None
    score = grade.score if grade else 0
    if is_complete and not (grade and grade.status == JUDGE_ERROR):
        return score, score
    return score if case.task.feedback_is_grade else min(0, score), max(100, score)


def _over_all_chains(case: Chains, split: Split) -> float:
    """Counts, for each candidate, the choices of chains in which it would be selected.

    A choice takes `longer` chains with a round more, and `shorter` others. Going from the worst
    candidate up, each makes more choices possible, and is the one that all of those select.
    """
    depth, longer = divmod(split.rounds, split.width)
    shorter, champions = split.width - longer, []
    as_longer = as_shorter = 0
    for chain, length in enumerate(case.run.depths):
        for is_longer in (False, True) if longer else (False,):
            if length < depth + is_longer:
                continue
            if (place := case.best(chain, depth + is_longer)) is not None:
                best, at = case.result.rounds[place], place // case.run.width
                # The earliest round wins a tie: the shallower, then that of the earlier chain.
                score = best.grade.score if best.grade else 0
                champions.append((best.rank, -at, is_longer, -chain, score))
            else:
                as_longer, as_shorter = as_longer + is_longer, as_shorter + (not is_longer)

    def choices() -> int:
        # A chain that may be a longer one may also be a shorter one.
        return comb(as_longer, longer) * comb(max(0, as_shorter - longer), shorter)

    counted, weighted = choices(), []
    for _, _, is_longer, _, grade in sorted(champions):
        as_longer, as_shorter = as_longer + is_longer, as_shorter + (not is_longer)
        weighted.append((grade, choices() - counted))
        counted = choices()
    return sum(grade * (count / counted) for grade, count in weighted)
