"""Which sandbox runs model-written code."""

from typing import Literal

Backend = Literal["bubblewrap", "docker", "apptainer", "none"]
IMAGE = "redraft-ml"
