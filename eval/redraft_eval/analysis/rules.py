"""Picks a stopping rule on half of a run's sources, and tries it on the others."""

from redraft_core.base.files import checksum
from redraft_core.loop.stopping import as_flags
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.outcomes import Stopping

MAX_LOSS = 1.0


def pick_rule(arm: Arm, max_loss: float = MAX_LOSS) -> Stopping | None:
    cases = arm.finished()
    if arm.control or arm.budget == 1 or not cases:
        return None
    if own := arm.settings.stopping:
        return Stopping(max_loss=max_loss, why_none=f"it already stopped by {as_flags(own)}")
    if not arm.grades():
        return Stopping(max_loss=max_loss, why_none="it has no valid candidate")
    sources = sorted({case.task.source for case, _ in cases}, key=checksum)
    if len(sources) < 2:
        return Stopping(max_loss=max_loss, why_none="one source leaves none to try a rule on")
    from redraft_eval.analysis.replay import Replay

    picking, held_out = (
        Replay(arm, [pair for pair in cases if pair[0].task.source in half])
        for half in (set(sources[::2]), set(sources[1::2]))
    )
    known = (m for m in ("cost", "tokens", "time") if picking.knows(m) and held_out.knows(m))
    if not (measure := next(known, None)):
        return None
    if not (rule := picking.best_rule(measure, max_loss)):
        why_none = f"none saves anything at a risk of at most {max_loss:g} (--max-loss)"
        return Stopping(max_loss=max_loss, why_none=why_none)
    return Stopping(
        flags=as_flags(rule),
        measure=measure,
        max_loss=max_loss,
        picked_on=picking.outcome(rule),
        held_out=held_out.outcome(rule),
    )
