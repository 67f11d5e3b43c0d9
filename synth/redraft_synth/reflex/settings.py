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
    """The model that reads the episodes. It takes the keys of a teacher. Default: the rule-based
    stand-in, if all the playing models are stand-ins too."""


class SkillSettings(Analysis):
    pairs_per_task: PositiveInt = 3
    """The most pairs of a successful and a failed episode that the analyzer gets from one task."""
    min_tasks: PositiveInt = 5
    """Skip an environment in which fewer tasks than this gave such a pair."""
    max_skills: PositiveInt = 5
    """The most skills that are measured for one environment."""
    trial_seeds: PositiveInt = 8
    """To measure a skill, play each `selection` task this often with it, and this often without."""
    keep: Annotated[Keep | None, Trait.ADDED] = None
    """Keep a skill if it clearly helps (`clear-gain`), unless it clearly harms (`no-clear-harm`),
    or without measuring it, as the paper does (`recurring`). Default: `no-clear-harm` on tasks made
    with `--hold-out`, and otherwise `clear-gain`."""
    allow_benchmarks: Annotated[Allowed, Trait.MAY_CHANGE, Trait.ADDED] = ()
    """Installed tool benchmarks that tasks and skills may match, such as `bfcl`. Matches with the
    others are left out."""


class ResftSettings(Analysis):
    strategies: Annotated[tuple[Strategy, ...], Commas] = get_args(Strategy)
    """The ways to redo a failure. `self-reflection` shows the model its wrong turn and a skill,
    `skill-recovery` starts again with the skill, and `user-centric` has a user correct it."""
    attempts: Annotated[PositiveInt, Field(le=100)] = 1
    """How often each strategy redoes each failure. Every attempt that passes is kept."""
    corrections: Annotated[tuple[CorrectionKind, ...], Commas, Field(min_length=1), Trait.ADDED] = (
        get_args(CorrectionKind)
    )
    """The kinds of correction that the user may give under `user-centric`. Each failure draws
    one."""
