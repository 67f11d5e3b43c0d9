"""What several groups of settings share."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from redraft_core.settings.base import Commas

Points = Annotated[float, Field(ge=0, le=100)]
Names = Annotated[tuple[str, ...], Commas]


def expanded(path: str) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)
