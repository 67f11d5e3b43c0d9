"""The settings of benchmarks that their own harness runs."""

from typing import Annotated, Literal

from pydantic import PositiveInt

from redraft_core.settings.base import Settings
from redraft_core.settings.traits import Trait
from redraft_tasks.noise.settings import NoiseSettings
from redraft_tasks.selection import TrackSettings


class HarnessSettings(Settings):
    language: Annotated[Literal["chinese", "english"], Trait.ADDED] = "chinese"
    """The language of VitaBench's tasks, tools and prompts."""
    max_replies: Annotated[PositiveInt | None, Trait.ADDED] = None
    """End a case with the score 0 after this many replies by the agent. If that happens to any
    case, the run's score is not the official one."""


class HarnessTrackSettings(HarnessSettings, TrackSettings, NoiseSettings):
    """All that these tracks read."""
