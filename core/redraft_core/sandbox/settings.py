"""Which sandbox runs model-written code."""

from typing import Literal

from redraft_core.settings.base import Settings

Backend = Literal["bubblewrap", "docker", "apptainer", "none"]
IMAGE = "redraft-ml"


class SandboxSettings(Settings):
    backend: Backend = "bubblewrap"
    """The sandbox for code that a model wrote: `bubblewrap`, `docker` or `apptainer`. With `none`,
    the code runs unconfined, with your rights."""
    image: str = IMAGE
    """The container image, if the sandbox is Docker or Apptainer."""
