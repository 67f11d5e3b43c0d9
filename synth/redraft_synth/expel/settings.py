"""Settings for gathering an experience. The defaults are those of ExpeL's code."""

from typing import Annotated

from pydantic import Field, PositiveInt

from redraft_core.models.settings import Role
from redraft_synth.reflex.settings import Analysis


class ExperienceSettings(Analysis):
    analyzer: Role = Role()
    """The model that writes the rules. Default: the model that plays the tasks."""
    reflections: Annotated[int, Field(ge=0, le=100)] = 3
    """How often the model may reflect on a failed task and try it again."""
    max_rules: PositiveInt = 20
    """Once there are this many rules, the analyzer is asked to remove some."""
    successes_per_batch: PositiveInt = 8
    """How many successful episodes the analyzer reads at once."""
