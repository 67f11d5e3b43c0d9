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
    """The agent's replies after which a case ends as 0. If any does, the score is not official."""


class HarnessTrackSettings(HarnessSettings, TrackSettings, NoiseSettings):
    """All that these tracks read."""
