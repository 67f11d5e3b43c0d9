"""Picks a stopping rule on half of a run's sources, and tries it on the others."""

from msgspec import Struct

from redraft_core.base.intervals import Interval
from redraft_core.loop.stopping import as_flags
from redraft_eval.analysis.arms import Arm, halves

MAX_LOSS = 1.0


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


def pick_rule(arm: Arm, max_loss: float = MAX_LOSS) -> Stopping | None:
    cases = arm.finished()
    if arm.control or arm.budget == 1 or not cases:
        return None
    if own := arm.settings.stopping:
        return Stopping(max_loss=max_loss, why_none=f"it already stopped by {as_flags(own)}")
    if not arm.grades:
        return Stopping(max_loss=max_loss, why_none="it has no valid candidate")
    sources = halves(case.task for case, _ in cases)
    if not all(sources):
        return Stopping(max_loss=max_loss, why_none="one source leaves none to try a rule on")
    from redraft_eval.analysis.replay import Replay  # It imports NumPy.

    picking, held_out = (
        Replay(arm, [pair for pair in cases if pair[0].task.source in half]) for half in sources
    )
    measures = "cost", "tokens", "time"
    known = (m for m in measures if picking.has_measured(m) and held_out.has_measured(m))
    if not (measure := next(known, None)):
        return None
    if not (rule := picking.best_rule(measure, max_loss)):
        why_none = f"none saves anything at a risk of at most {max_loss:g} (--max-loss)"
        return Stopping(max_loss=max_loss, why_none=why_none)
    return Stopping(
        flags=as_flags(rule),
        measure=measure,
        max_loss=max_loss,
        picked_on=Outcome(**picking.outcome(rule)),
        held_out=Outcome(**held_out.outcome(rule)),
    )
