"""Which sandbox runs model-written code."""

from typing import Literal

from redraft_core.settings.base import Settings

Backend = Literal["bubblewrap", "docker", "apptainer", "none"]
IMAGE = "redraft-ml"


class SandboxSettings(Settings):
    backend: Backend = "bubblewrap"
    """The sandbox. `none` runs model-written code unconfined, with your rights."""
    image: str = IMAGE
    """The image for Docker or Apptainer."""
