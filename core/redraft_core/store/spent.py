"""What a case has used, round by round."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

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
    ledger = Ledger(state, at_once)
    spent = ledger.new_rounds()
    return [*spent, ledger.rest(searches)] if ledger.has_calls else spent


class Ledger:
    """Follows a case as it is played, and reads each call once."""

    def __init__(self, state: Trajectory, at_once: int) -> None:
        self._state, self._at_once = state, at_once
        self._calls = defaultdict[int, list[Replied]](list)
        self._calls_read = self._rounds = self._searches = 0
        self._seconds = 0.0

    @property
    def has_calls(self) -> bool:
        """Whether any belong to no round that has ended."""
        return bool(self._calls)

    def new_rounds(self) -> list[Spent]:
        """What each round used that has ended since the last time."""
        state, known = self._state, self._rounds
        for number, call in state.calls[self._calls_read :]:
            if call.role != JUDGE:
                self._calls[number].append(call)
        self._calls_read = len(state.calls)
        ends = zip(state.rounds[known:], state.round_ends[known:], strict=True)
        return [self._close([n], r.searches, at) for n, (r, at) in enumerate(ends, known + 1)]

    def rest(self, searches: int) -> Spent:
        return self._close(list(self._calls), searches, self._state.seconds)

    def _close(self, numbers: Iterable[int], searches: int, seconds: float) -> Spent:
        usage = _usage([call for number in numbers for call in self._calls.pop(number, ())])
        searched, taken = max(0, searches - self._searches), round(seconds - self._seconds, 3)
        self._rounds, self._searches, self._seconds = self._rounds + 1, searches, seconds
        return Spent(usage, searched, taken, taken / self._at_once)


def on_judging(state: Trajectory) -> Spent:
    calls = [call for _, call in state.calls if call.role == JUDGE]
    return Spent(_usage(calls), 0, round(sum(call.seconds for call in calls), 3))


def _usage(calls: Sequence[Replied]) -> dict[str, Usage | None]:
    return total(Spent({call.role: usage_of(call.reply)}) for call in calls).usage


def _added(usages: Sequence[Usage | None]) -> Usage | None:
    known = [structs.astuple(usage) for usage in usages if usage]
    return Usage(*map(sum, zip(*known, strict=True))) if len(known) == len(usages) else None
