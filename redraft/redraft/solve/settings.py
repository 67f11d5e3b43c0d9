"""The flags that say what `solve` is to improve."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from pydantic import Field

from redraft_core.base.errors import UsageError
from redraft_core.settings.base import Settings

_Flag = Annotated[bool, Parameter(show_default=False)]
_Several = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]


class ProblemFlags(Settings):
    run: str | None = None
    """For a folder: the command that builds, checks and measures it."""
    metric: str | None = None
    """What the command prints as `NAME: NUMBER`. For a table: accuracy, f1, auc, log_loss, rmse,
    mae or r2."""
    minimize: _Flag = False
    """A lower figure is better."""
    maximize: _Flag = False
    """A higher figure is better."""
    goal: str | None = None
    """Anything else that the agent should know or keep to."""
    edit: _Several = ()
    """What may change, as globs. Default: all but the measure, tests and data."""
    holdout: str | None = None
    """A second command, which the agent never sees, that must confirm the gain."""
    leave_out: _Several = ()
    """Globs of files that stay out of the sandbox, besides keys and `.env`."""
    read_only: _Several = ()
    """Files and folders from elsewhere on this machine that the command needs."""
    repeats: Annotated[int, Field(ge=4, le=1000)] = 8
    """How often the start and the winner are each measured at the end, if the figure varies."""
    apply: _Flag = False
    """Change the folder itself, if there is a gain and its code has not changed since."""
    target: str | None = None
    """For a table: the column to predict."""
    predict: Path | None = None
    """For a table: a second one, whose rows are to be predicted."""

    def refuse_all_but(self, allowed: set[str], kind: str) -> None:
        for name in sorted(self.model_fields_set - allowed):
            raise UsageError(f"--{name.replace('_', '-')} does not go with {kind}.")
