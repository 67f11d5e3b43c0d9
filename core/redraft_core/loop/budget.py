"""How much of its rounds, calls and time a case has left, and whether to stop before that."""

import math
from dataclasses import dataclass

from redraft_core.base.errors import UsageError
from redraft_core.costs.prices import RunPrices
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.stopping import CAPS, STOPPED_BY, stalled_after
from redraft_core.store.record import Trajectory
from redraft_core.store.spent import by_round, total

MAX_MALFORMED_IN_A_ROW = 3


@dataclass(frozen=True)
class Budget:
    state: Trajectory
    settings: LoopSettings
    must_answer: bool
    prices: RunPrices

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

    def _stopping_setting(self) -> str | None:
        """The setting that stops the case, if any. Only whole rounds count, as in a report."""
        state, rule = self.state, self.settings.stopping
        if not rule:
            return None
        ranks = [ended.feedback.rank for ended in state.rounds]
        watches_gains = "patience" in rule or "min_gain" in rule
        patience, min_gain = int(rule.get("patience", 1)), rule.get("min_gain", 0)
        if watches_gains and stalled_after(ranks, patience, min_gain):
            return "patience" if "patience" in rule else "min_gain"
        spent = total(by_round(state, at_once=self.prices.at_once)[: len(ranks)])
        for cap, used in zip(CAPS, self.prices.measures(spent), strict=True):
            if cap in rule and used is None:
                flag = cap.replace("_", "-")
                raise UsageError(f"An endpoint reports no token usage, so --{flag} cannot be kept.")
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
