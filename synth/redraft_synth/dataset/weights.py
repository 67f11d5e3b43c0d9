"""Which turns carry loss, and why. It is decided from the feedback, never from the grade."""

from collections.abc import Sequence

from redraft_core.events import Scored
from redraft_core.record import Turn

SUPERVISED = frozenset({"first_try", "repair", "gain", "finish"})


def judge_rounds(rounds: Sequence[Scored]) -> list[str]:
    """What each round did for the solution."""
    reasons: list[str] = []
    best: float | None = None
    errors_seen: set[str] = set()
    for ended in rounds:
        rank, error = ended.feedback.rank, ended.feedback.error or ended.feedback.text
        if ended.candidate is None:
            reason = "no_candidate"
        elif rank is not None and (best is None or rank > best):
            reason, best = "gain", rank
        elif best is not None:
            reason = "no_gain"
        elif error in errors_seen:
            reason = "same_error"
        else:
            reason = "repair" if errors_seen else "first_try"
            errors_seen.add(error)
        reasons.append(reason)
    return reasons


def judge_turn(turn: Turn, round_reasons: Sequence[str], ending: str | None) -> str:
    if turn.malformed or turn.cut_off:
        return "malformed"
    if turn.round_number <= len(round_reasons):
        return round_reasons[turn.round_number - 1]
    return "finish" if ending == "finished" else "no_candidate"
