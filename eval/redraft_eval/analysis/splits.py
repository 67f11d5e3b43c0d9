"""What a `parallel` run would have scored with fewer or shorter chains.

Its chains do not see each other, so any of them, cut to any length, make a smaller run.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import comb
from statistics import fmean
from typing import NamedTuple

from redraft_core.base.intervals import Interval
from redraft_core.store.events import OVERFLOW
from redraft_core.store.outcomes import JUDGE_ERROR
from redraft_core.store.run import Result, RoundResult, TaskEntry
from redraft_core.store.spent import total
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

    def places(self, other: "Split") -> list[int]:
        """Where the rounds of `other` lie among its own, if the first chains stand for it."""
        return [n // other.width * self.width + n % other.width for n in range(other.rounds)]


class Bounds(NamedTuple):
    """Each task's score. The two differ where rounds or grades that it needs are missing."""

    low: Scores
    high: Scores


def estimate(cases: Cases, run: Split, split: Split) -> Bounds:
    """Each case counts with its exact mean over all choices of chains, if that is fair.

    It is not once a case has ended early, since a good round then hides the other chains' later
    ones. The first chains then stand for the split in every case, as they were not chosen by
    how they fared.
    """
    ended_early = any(r.status == "done" and _is_cut(r, run) for _, r in cases)
    by_task = defaultdict(list)
    for task, result in cases:
        is_whole = not (ended_early or _is_cut(result, run) or _lacks_a_grade(result))
        if is_whole:
            score = _over_all_chains(result.rounds, run, split)
            by_task[task].append((score, score))
        else:
            by_task[task].append(_of_first_chains(task, result, run, split))
    low, high = (
        {task: fmean(each[end] for each in own) for task, own in by_task.items()} for end in (0, 1)
    )
    return Bounds(low, high)


def tokens(cases: Cases, run: Split, split: Split) -> float | None:
    """The mean of a case, unless one lacks a round or a count."""
    counts = []
    for _, result in cases:
        if result.status == "done":
            played, is_complete = _played(result, run, split)
            counts.append(total(result.spent[n] for n in played).tokens if is_complete else None)
    return fmean(n or 0 for n in counts) if counts and all(counts) else None


def _is_cut(result: Result, run: Split) -> bool:
    """A case whose brief does not fit the context would have got no further in any run."""
    lacks_rounds = len(result.rounds) < run.rounds and result.ending != OVERFLOW
    return lacks_rounds or result.ending == "accepted"


def _lacks_a_grade(result: Result) -> bool:
    return any(each.grade and each.grade.status == JUDGE_ERROR for each in result.rounds)


def _played(result: Result, run: Split, split: Split) -> tuple[list[int], bool]:
    """The places of the split's rounds that the case has, and whether it would have no more."""
    count = len(result.rounds)
    last_turn = range(max(0, count - run.width), count)  # These may have run side by side.
    if result.ending in ("time_spent", "calls_spent"):  # The limit may have cost them a candidate.
        while count - 1 in last_turn and result.rounds[count - 1].rank is None:
            count -= 1
    played = [n for n in run.places(split) if n < count]
    best = (result.rounds[-1].selected or 0) - 1 if result.rounds else -1
    is_accepted = result.ending == "accepted" and best in played and best in last_turn
    return played, is_accepted or len(played) == split.rounds or result.ending == OVERFLOW


def _of_first_chains(task: TaskEntry, result: Result, run: Split, split: Split) -> Interval:
    """A missing round may have been selected, with any grade that its feedback allows."""
    played, is_complete = _played(result, run, split)
    valid = [result.rounds[n] for n in played if result.rounds[n].rank is not None]
    grade = max(valid, key=lambda each: each.rank or 0).grade if valid else None
    score = grade.score if grade else 0
    if is_complete and not (grade and grade.status == JUDGE_ERROR):
        return score, score
    return score if task.feedback_is_grade else min(0, score), max(100, score)


def _over_all_chains(rounds: Sequence[RoundResult], run: Split, split: Split) -> float:
    """Counts, for each candidate, the choices of chains in which it would be selected.

    A choice takes `longer` chains with a round more, and `shorter` others. Going from the worst
    candidate up, each makes more choices possible, and is the one that all of those select.
    """
    depth, longer = divmod(split.rounds, split.width)
    shorter, champions = split.width - longer, []
    as_longer = as_shorter = 0
    for chain, length in enumerate(run.depths):
        own = rounds[chain : run.rounds : run.width]
        for is_longer in (False, True) if longer else (False,):
            if length < depth + is_longer:
                continue
            # The earliest round wins a tie: the shallower, then that of the earlier chain.
            keys = [
                (each.rank, -at, is_longer, -chain, each.grade.score if each.grade else 0)
                for at, each in enumerate(own[: depth + is_longer])
                if each.rank is not None
            ]
            if keys:
                champions.append(max(keys))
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
