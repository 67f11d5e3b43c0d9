"""What a case has used, round by round."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from redraft_core.events import Replied
from redraft_core.protocols import Usage
from redraft_core.record import Trajectory
from redraft_core.settings import JUDGE


class Spent(Struct, frozen=True, omit_defaults=True):
    usage: dict[str, Usage | None] = {}
    """By role. None where an endpoint reported none."""
    searches: int = 0
    seconds: float = 0

    @property
    def tokens(self) -> int | None:
        known = [usage.prompt + usage.completion for usage in self.usage.values() if usage]
        return sum(known) if len(known) == len(self.usage) else None


def total(parts: Iterable[Spent]) -> Spent:
    by_role, searches, seconds = defaultdict(list), 0, 0.0
    for part in parts:
        searches, seconds = searches + part.searches, seconds + part.seconds
        for role, usage in part.usage.items():
            by_role[role].append(usage)
    return Spent({role: _added(usages) for role, usages in by_role.items()}, searches, seconds)


def by_round(state: Trajectory, searches: int = 0) -> list[Spent]:
    """Without the judge. A review belongs to the round that it prepares.

    Calls after the last candidate make one entry more, in which the count of `searches` ends.
    """
    calls = defaultdict(list)
    for number, call in state.calls:
        if call.role != JUDGE:
            calls[number].append(call)
    ends = [(r.searches, at) for r, at in zip(state.rounds, state.round_ends, strict=True)]
    ends += [(searches, state.seconds)] if state.round_number in calls else []
    return [
        Spent(_usage(calls[number]), max(0, end[0] - start[0]), round(end[1] - start[1], 3))
        for number, (start, end) in enumerate(zip([(0, 0.0), *ends], ends, strict=False), 1)
    ]


def on_judging(state: Trajectory) -> Spent:
    calls = [call for _, call in state.calls if call.role == JUDGE]
    return Spent(_usage(calls), 0, round(sum(call.seconds for call in calls), 3))


def _usage(calls: Sequence[Replied]) -> dict[str, Usage | None]:
    return total(Spent({call.role: call.reply.usage}) for call in calls).usage


def _added(usages: Sequence[Usage | None]) -> Usage | None:
    known = [structs.astuple(usage) for usage in usages if usage]
    return Usage(*map(sum, zip(*known, strict=True))) if len(known) == len(usages) else None
