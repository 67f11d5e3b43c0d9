"""What each iteration of self-improvement gave, and which checkpoint is chosen."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.base.files import FORMAT, read_json
from redraft_core.base.intervals import Interval, gap_span

ITERATIONS, SUMMARY, TUNED = "iterations", "summary.json", "tuned"


class Iteration(Struct, kw_only=True):
    number: int
    """0 is the model that learnt from the teachers alone."""
    rows: int
    from_student: int = 0
    """The trajectories of this iteration's rollouts that joined the data."""
    weights: str | None = None
    """None if none joined, so that nothing was trained."""
    score: float | None = None
    """On the stopping tasks, as are the next two."""
    gain: float | None = None
    """Over the best iteration before it."""
    interval: Interval | None = None

    @property
    def name(self) -> str:
        return f"iteration-{self.number}" if self.number else TUNED

    @property
    def has_gained(self) -> bool:
        return self.weights is not None and (self.gain is None or self.gain > 0)


class Summary(Struct, kw_only=True):
    format: int = FORMAT
    iterations: list[Iteration]
    chosen: int
    stand_in: str | None = None


def home_of(folder: Path, number: int) -> Path:
    """Holds an iteration's dataset and checkpoint."""
    return folder / ITERATIONS / str(number) if number else folder


def best_of(iterations: Sequence[Iteration]) -> Iteration:
    return next(each for each in reversed(iterations) if each.has_gained)


def read_summary(folder: Path) -> Summary:
    return read_json(folder / ITERATIONS / SUMMARY, Summary)


def describe(summary: Summary, folder: Path) -> str:
    lines = []
    for each in summary.iterations:
        facts = [counted(each.rows, "row")]
        if each.number:
            facts += [f"{counted(each.from_student, 'new trajectory')} of the student"]
        facts += [] if each.weights else ["so nothing was trained"]
        facts += [] if each.score is None else [f"{each.score:.1f} on the stopping tasks"]
        if each.gain is not None and each.interval:
            facts.append(f"a gain of {each.gain:+.1f} (95%: {gap_span(each.interval)})")
        lines.append(f"{each.name}: {', '.join(facts)}.")
    chosen = summary.iterations[summary.chosen]
    lines.append(f"Chosen: {chosen.name}, in {home_of(folder, chosen.number) / 'checkpoint'}.")
    if chosen.score is None:
        lines.append("No tasks were kept for stopping, so that is simply the last one.")
    if summary.stand_in:
        lines.append(f"These models are stand-ins: {summary.stand_in}.")
    return "\n".join(lines)
