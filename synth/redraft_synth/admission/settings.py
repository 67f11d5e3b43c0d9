"""The thresholds that a task must meet."""

from typing import Annotated

from pydantic import Field

from redraft_core.settings.base import Settings
from redraft_synth.settings import Points


class AdmissionSettings(Settings):
    min_gap: Points = 10
    """Points by which the reference must beat the baseline, in feedback and in grade."""
    max_garbage: Points = 2
    """The most that an empty or garbage candidate may score."""
    repeats: Annotated[int, Field(ge=2, le=100)] = 3
    """How often the reference is run."""
    max_spread: Points = 1
    """Points by which those runs may differ."""
    max_column_score: Annotated[float, Field(gt=0)] = 98
    """The score at which a single column is taken to give the label away. Above 100, no check."""
