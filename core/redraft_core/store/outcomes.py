"""What records and results store of candidates and tool calls."""

from typing import Any

from msgspec import Struct


class Feedback(Struct, frozen=True, omit_defaults=True):
    """What the agent is told of a candidate."""

    text: str
    rank: float | None = None
    """What the selector maximises. None marks an invalid candidate."""
    stop: bool = False
    error: str | None = None
    """What made the candidate invalid, without the details that vary between repeats."""
    metric: str | None = None
    value: float | None = None
    """The measurement behind `rank`, in the task's own `metric`. Only people are shown it."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """A grade. Nothing in the loop sees it."""

    status: str
    """`ok`, `JUDGE_ERROR`, or a word for what was wrong with the candidate."""
    score: float
    """From 0 to 100. Reports count it whatever the status."""
    metric: str | None = None
    value: float | None = None
    message: str | None = None
    details: dict[str, Any] = {}


JUDGE_ERROR = "judge_error"
"""The status of a grade in which the judge itself broke. It is never a training label."""
JUDGE_FAILURE = "judge_failure"
"""Among the details of a grade that stands without the judge's second opinion."""


class Effect(Struct, frozen=True, omit_defaults=True):
    """What became of a tool call, beyond what the agent is shown."""

    result: str | None = None
    """A checksum of what the tool returned. None if it did not run."""
    fault: str | None = None
    """The family of an injected fault."""


class Action(Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]
    effect: Effect


class Calibration(Struct, frozen=True):
    """What admission measured, in points."""

    reference: float
    """The grade of the reference solution."""
    noise: float
    """How far the feedback moves by chance."""
