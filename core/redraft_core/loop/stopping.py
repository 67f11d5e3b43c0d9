"""When a case stops early. The loop and a report's replay ask the same rule."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt

from redraft_core.settings.base import Settings

STOPPED_BY = "stopped_by_"
"""A stopped case's ending is this prefix, followed by the name of the setting that stopped it."""
CAPS = ("max_tokens", "max_cost", "max_time")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


def _duration(value: Any) -> Any:
    if not isinstance(value, str) or not value.strip()[-1:].isalpha():
        return value
    if not (typed := re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h)", value.strip().lower())):
        raise ValueError("takes seconds, or a time such as 90s, 30m or 1.5h.")
    return float(typed[1]) * _SECONDS[typed[2]]


class StoppingRule(Settings):
    patience: PositiveInt | None = None
    """Stop a case after this many rounds in a row without a gain in its feedback."""
    min_gain: NonNegativeFloat | None = None
    """For `--patience`, a gain counts only if it is larger than this, in the feedback's units.
    Given alone, it implies `--patience 1`."""
    max_tokens: PositiveInt | None = None
    """Start no new round once a case has used this many tokens. To limit one reply, use
    `--max-output-tokens`."""
    max_cost: PositiveFloat | None = None
    """Start no new round once a case has cost this much."""
    max_time: Annotated[PositiveFloat | None, BeforeValidator(_duration)] = None
    """Start no new round once a case has taken this long, such as `90s`, `30m` or `2h`."""

    @property
    def stopping(self) -> dict[str, float]:
        """The parts of the rule that are set."""
        given = {name: getattr(self, name) for name in StoppingRule.model_fields}
        return {name: value for name, value in given.items() if value is not None}


@dataclass
class Patience:
    """It starts with the first valid candidate.

    Gains are measured from the last one that counted, so that small ones add up.
    """

    rounds: int
    min_gain: float
    seen: int = 0
    used_up_by: int | None = None
    best: float | None = None
    best_round: int = 0

    def add(self, ranks: Iterable[float | None]) -> int | None:
        """Takes the next rounds. Returns the round that used up the patience, if one has."""
        for rank in () if self.used_up_by else ranks:
            self.seen += 1
            if rank is not None and (self.best is None or rank - self.best > self.min_gain):
                self.best, self.best_round = rank, self.seen
            if self.best_round and self.seen - self.best_round >= self.rounds:
                self.used_up_by = self.seen
                break
        return self.used_up_by


def stalled_after(ranks: Iterable[float | None], patience: int, min_gain: float) -> int | None:
    return Patience(patience, min_gain).add(ranks)


def as_flags(rule: dict[str, float]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value:.12g}" for name, value in rule.items())
