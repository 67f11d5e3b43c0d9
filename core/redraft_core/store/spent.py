"""What a case has used, round by round."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec import Struct, structs

from redraft_core.chat.replies import Reply, Usage
from redraft_core.chat.roles import JUDGE
from redraft_core.store.events import Replied
from redraft_core.store.trajectory import Trajectory


class Spent(Struct, frozen=True, omit_defaults=True):
    usage: dict[str, Usage | None] = {}
    """By role. None where an endpoint reported none."""
    searches: int = 0
    seconds: float = 0
    machine_seconds: float = 0
    """`seconds` divided by the cases that were run at once."""

    @property
    def tokens(self) -> int | None:
        known = [usage.prompt + usage.completion for usage in self.usage.values() if usage]
        return sum(known) if len(known) == len(self.usage) else None


def usage_of(reply: Reply) -> Usage | None:
    """None also for zeros, which is how some servers say that they do not count."""
    usage, has_output = reply.usage, reply.message.content.strip() or reply.message.tool_calls
    return usage if usage and usage.prompt and (usage.completion or not has_output) else None


def total(parts: Iterable[Spent]) -> Spent:
    by_role, searches, seconds, share = defaultdict(list), 0, 0.0, 0.0
    for part in parts:
        searches, seconds = searches + part.searches, seconds + part.seconds
        share += part.machine_seconds
        for role, usage in part.usage.items():
            by_role[role].append(usage)
    return Spent({role: _added(each) for role, each in by_role.items()}, searches, seconds, share)


def by_round(state: Trajectory, searches: int = 0, at_once: int = 1) -> list[Spent]:
    """Without the judge. A review belongs to the round that it prepares.

    Calls after the last candidate make one entry more, in which the count of `searches` ends.
    """
    calls = defaultdict(list)
    for number, call in state.calls:
        if call.role != JUDGE:
            calls[min(number, state.round_number)].append(call)
    ends = [(r.searches, at) for r, at in zip(state.rounds, state.round_ends, strict=True)]
    ends += [(searches, state.seconds)] if state.round_number in calls else []
    spent = []
    for number, (start, end) in enumerate(pairwise([(0, 0.0), *ends]), 1):
        searched, seconds = max(0, end[0] - start[0]), round(end[1] - start[1], 3)
        spent.append(Spent(_usage(calls[number]), searched, seconds, seconds / at_once))
    return spent


def on_judging(state: Trajectory) -> Spent:
    calls = [call for _, call in state.calls if call.role == JUDGE]
    return Spent(_usage(calls), 0, round(sum(call.seconds for call in calls), 3))


def _usage(calls: Sequence[Replied]) -> dict[str, Usage | None]:
    return total(Spent({call.role: usage_of(call.reply)}) for call in calls).usage


def _added(usages: Sequence[Usage | None]) -> Usage | None:
    known = [structs.astuple(usage) for usage in usages if usage]
    return Usage(*map(sum, zip(*known, strict=True))) if len(known) == len(usages) else None
