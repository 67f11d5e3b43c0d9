"""What a report says of a stopping rule."""

from msgspec import Struct

from redraft_core.base.intervals import Interval

MEASURES = ("tokens", "cost", "time")
"""In the order of the rules' caps."""


class Outcome(Struct):
    sources: int
    cases: int
    saved: dict[str, float]
    """The share, from 0 to 1, of each measure that is known."""
    lost: float
    """In points. Negative where stopping would have raised the score."""
    interval: Interval


class Stopping(Struct, kw_only=True):
    flags: str | None = None
    why_none: str | None = None
    measure: str | None = None
    """What the rule was picked to save."""
    max_loss: float
    picked_on: Outcome | None = None
    held_out: Outcome | None = None
