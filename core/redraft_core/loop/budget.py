"""How much of its rounds, calls and time a case has left, and whether to stop before that."""

import math
from copy import copy
from dataclasses import dataclass

from redraft_core.base.errors import UsageError
from redraft_core.costs.prices import RunPrices
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.stopping import CAPS, STOPPED_BY, Patience
from redraft_core.store.spent import Ledger, Spent, total
from redraft_core.store.trajectory import Trajectory

MAX_MALFORMED_IN_A_ROW = 3


@dataclass
class Budget:
    state: Trajectory
    settings: LoopSettings
    must_answer: bool
    prices: RunPrices

    def __post_init__(self) -> None:
        # A stopping rule is asked after every round, so it reads only the rounds that are new.
        self._patience = Patience(self.settings.patience or 1, self.settings.min_gain or 0)
        self._ledger, self._spent = Ledger(self.state, self.prices.at_once), Spent()
        self._by_round: dict[str, list[float]] = {cap: [] for cap in CAPS}

    @property
    def is_late(self) -> bool:
        """Past the deadline. An agent that must answer is never late, so that it still can."""
        return self.state.seconds >= self.settings.seconds and not self.must_answer

    @property
    def round_is_spent(self) -> bool:
        return (
            self.state.calls_in_round >= self.settings.calls_per_round
            or self.state.malformed_in_a_row >= MAX_MALFORMED_IN_A_ROW
        )

    @property
    def is_last_chance(self) -> bool:
        """Only the calls that are reserved for a final answer are left, or the time is up."""
        in_round = _is_nearly_spent(self.state.calls_in_round, self.settings.calls_per_round)
        return self.must_answer and bool(in_round or self._nearly_spent())

    def ending(self) -> str | None:
        if self.is_late:
            return "time_spent"
        if self.state.counted_calls >= (self.settings.max_calls or math.inf):
            return "calls_spent"
        if (
            self.state.rounds
            and not self.state.calls_in_round
            and (name := self._stopping_setting())
        ):
            return STOPPED_BY + name
        is_between_rounds = self.state.awaits_strategy and not self.state.calls_in_round
        return self._nearly_spent() if self.must_answer and is_between_rounds else None

    def rounds_at_once(self, most: int) -> int:
        """How many rounds can begin together, where one by one the case would reach them all.

        Each is taken to gain nothing, and to use as much as the dearest so far.
        """
        state, settings, rule = self.state, self.settings, self.settings.stopping
        if settings.max_calls:  # A review may come on top of a round's calls.
            calls_left = settings.max_calls - state.counted_calls
            most = min(most, calls_left // (settings.calls_per_round + 1))
        if rule:
            self._read_new_rounds()
        if self._watches_gains:
            stall = copy(self._patience).add([None if state.selected else 0, *[None] * most])
            most = min(most, stall - len(state.rounds)) if stall else most
        for cap, used in self._by_round.items():
            if cap in rule and cap != "max_time":  # Rounds that begin together take no longer.
                fitting = math.ceil((rule[cap] - sum(used)) / max(used)) if any(used) else 1
                most = min(most, fitting)
        return max(1, most)

    @property
    def _watches_gains(self) -> bool:
        return self.settings.patience is not None or self.settings.min_gain is not None

    def _read_new_rounds(self) -> None:
        self._patience.add(r.feedback.rank for r in self.state.rounds[self._patience.seen :])
        for spent in self._ledger.new_rounds():
            self._spent = total([self._spent, spent])
            for cap, used in zip(CAPS, self.prices.measures(spent), strict=True):
                self._by_round[cap].append(used or 0)

    def _stopping_setting(self) -> str | None:
        """The setting that stops the case, if any. Only whole rounds count, as in a report."""
        if not (rule := self.settings.stopping):
            return None
        self._read_new_rounds()
        if self._watches_gains and self._patience.used_up_by:
            return "patience" if "patience" in rule else "min_gain"
        for cap, used in zip(CAPS, self.prices.measures(self._spent), strict=True):
            if cap in rule and used is None:
                flag = cap.replace("_", "-")
                raise UsageError(
                    f"An endpoint reports no token usage, so --{flag} cannot be kept. Leave that "
                    "flag out."
                )
            if used is not None and used >= rule.get(cap, math.inf):
                return cap
        return None

    def _nearly_spent(self) -> str | None:
        if self.state.seconds >= self.settings.seconds:
            return "time_spent"
        most = self.settings.max_calls
        return "calls_spent" if most and _is_nearly_spent(self.state.counted_calls, most) else None


def _is_nearly_spent(made: int, most: int) -> bool:
    return most - made <= min(MAX_MALFORMED_IN_A_ROW, math.ceil(most / 10))
