"""The thresholds that a task must meet."""

from typing import Annotated

from pydantic import Field

from redraft_core.settings.base import Settings
from redraft_synth.settings import Points


class AdmissionSettings(Settings):
    min_gap: Points = 10
    """Admit a task only if its reference solution beats its baseline by this many points, in the
    feedback and in the grade."""
    max_garbage: Points = 2
    """Reject a task on which an empty or meaningless solution scores more than this."""
    repeats: Annotated[int, Field(ge=2, le=100)] = 3
    """How often the reference solution is run, to see whether its score is steady."""
    max_spread: Points = 1
    """Reject a task if those scores differ by more than this many points."""
    max_column_score: Annotated[float, Field(gt=0)] = 98
    """Reject a table task if one column alone scores this much, since it gives the label away. A
    value above 100 turns the check off."""
