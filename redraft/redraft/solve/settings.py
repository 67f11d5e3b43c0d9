"""The flags that say what `solve` is to improve."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic import Field

from redraft_core.base.errors import UsageError
from redraft_core.settings.base import Commas, Settings

_Flag = Annotated[bool, Parameter(show_default=False)]
_Several = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]
TABLE_FLAGS = {
    *("target", "metric", "positive", "objective", "drop", "group", "time"),
    *("max_rows", "sheet", "decimal", "dates"),
}
"""Those that mean the same as for `synth tasks --from-table`."""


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
    positive: str | None = None
    """For a table: the label whose F1 counts."""
    objective: Literal["classification", "regression"] | None = None
    """For a table. By default the metric decides, or else the target's values."""
    drop: Annotated[tuple[str, ...], Commas, Parameter(show_default=False)] = ()
    """For a table: columns not to predict from, such as name,refund_date."""
    group: str | None = None
    """For a table: a column whose rows of one value are held out together, or none."""
    time: str | None = None
    """For a table: a column by which the latest rows are held out, or rows, or none."""
    max_rows: int | None = None
    """For a table: the rounds use a sample of this many rows. The solution learns from all."""
    sheet: str | None = None
    """For a workbook: the sheet, if several have the target."""
    decimal: Literal["point", "comma"] | None = None
    """For a table that leaves open what 1,234 means."""
    dates: Literal["day-first", "month-first"] | None = None
    """For a table that leaves open what 01/02/2024 means."""

    def refuse_all_but(self, allowed: set[str], kind: str) -> None:
        for name in sorted(self.model_fields_set - allowed):
            raise UsageError(f"--{name.replace('_', '-')} does not go with {kind}.")
