"""Settings for mining skills, and for sampling recoveries."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveInt

from redraft_core.models.settings import Role
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.traits import Trait
from redraft_tasks.contamination.settings import Allowed

Strategy = Literal["self-reflection", "skill-recovery", "user-centric"]
Keep = Literal["clear-gain", "no-clear-harm", "recurring"]
CorrectionKind = Literal["direct", "partial", "ambiguous", "wrong"]


class Analysis(Settings):
    analyzer: Role = Role()
    """The model that reads episodes. Default: rule-based, if every policy is."""


class SkillSettings(Analysis):
    pairs_per_task: PositiveInt = 3
    """The most pairs of a success and a failure that one task gives."""
    min_tasks: PositiveInt = 5
    """An environment with pairs from fewer tasks is not mined."""
    max_skills: PositiveInt = 5
    """The most rules that are measured for one environment."""
    trial_seeds: PositiveInt = 8
    """Episodes on each selection task, with a skill and without it."""
    keep: Annotated[Keep | None, Trait.ADDED] = None
    """Which skills to keep. `recurring` is the paper's way, and measures none. Default:
    no-clear-harm on tasks made with --hold-out, and otherwise clear-gain."""
    allow_benchmarks: Annotated[Allowed, Trait.MAY_CHANGE, Trait.ADDED] = ()
    """Installed tool benchmarks that tasks and skills are not checked against."""


class ResftSettings(Analysis):
    strategies: Annotated[tuple[Strategy, ...], Commas] = get_args(Strategy)
    """Leave one out for an ablation."""
    attempts: Annotated[PositiveInt, Field(le=100)] = 1
    """Tries of each strategy on each failure. All that pass are kept."""
    corrections: Annotated[tuple[CorrectionKind, ...], Commas, Field(min_length=1), Trait.ADDED] = (
        get_args(CorrectionKind)
    )
    """For `user-centric`, the kinds of correction, of which each failure draws one."""
