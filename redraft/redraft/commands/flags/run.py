"""A run's settings as flags."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft_tasks.settings import RunSettings

ByTopic = Parameter(name="*", group="The run")
"""Makes a flag of each of a class's fields, which help shows under the topics of a run."""
RunFlags = Annotated[RunSettings | None, ByTopic]
Config = Annotated[
    Path | None,
    Parameter(help="A YAML file of a run's settings, such as `top_p: 0.9`. Flags override it."),
]
