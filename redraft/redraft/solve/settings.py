"""The flags that say what `solve` is to improve."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic import Field

from redraft_core.base.errors import UsageError
from redraft_core.settings.base import Commas, Settings

_Flag = Annotated[bool, Parameter(show_default=False)]
_Several = Annotated[tuple[str, ...], Parameter(consume_multiple=1, show_default=False)]
TABLE_FLAGS = {
    *("target", "metric", "positive", "objective", "drop", "group", "time"),
    *("max_rows", "sheet", "decimal", "dates"),
}
"""Those that mean the same as for `synth tasks --from-table`."""


class ProblemFlags(Settings):
    run: str | None = None
    """The shell command that builds, checks and measures the folder."""
    metric: str | None = None
    """The figure that the command prints as `NAME: NUMBER`. For a table: balanced_accuracy,
    accuracy, f1, auc, log_loss, rmse, mae or r2."""
    minimize: _Flag = False
    """A lower figure is better."""
    maximize: _Flag = False
    """A higher figure is better."""
    goal: str | None = None
    """Anything else that the agent should know or keep to, in your words."""
    edit: _Several = ()
    """Globs of the files that may change. Default: all but the benchmark, tests and data."""
    holdout: str | None = None
    """A second command, which the agent never sees, that must confirm the gain."""
    leave_out: _Several = ()
    """Globs of files to keep from the agent. Key files and `.env` are always left out."""
    read_only: _Several = ()
    """Other files and folders of this machine that the command needs to read."""
    repeats: Annotated[int, Field(ge=4, le=1000)] = 8
    """How often your code and the winner are each measured at the end, if the figure varies."""
    apply: _Flag = False
    """Apply the patch to your folder, if the gain is real and you have not changed the code."""
    target: str | None = None
    """The table's column to predict."""
    predict: Path | None = None
    """A second table, whose rows are to be predicted."""
    positive: str | None = None
    """For a table with `--metric f1`: the label that counts as positive."""
    objective: Literal["classification", "regression"] | None = None
    """For a table: the kind of prediction. Default: it follows from the metric, or else from the
    target's values."""
    drop: Annotated[tuple[str, ...], Commas, Parameter(show_default=False)] = ()
    """For a table: columns not to predict from, such as `name,refund_date`."""
    group: str | None = None
    """For a table: a column, such as a patient's id, whose rows with one value are held out
    together. `none` turns that off. Default: Redraft looks for one."""
    time: str | None = None
    """For a table: the column of times by which the latest rows are held out. `rows` takes the
    file's order, and `none` turns that off. Default: Redraft looks for one."""
    max_rows: int | None = None
    """For a table: use a sample of this many rows in the rounds. The final solution learns from all
    rows."""
    sheet: str | None = None
    """For a workbook: the sheet to read, if several have the target column."""
    decimal: Literal["point", "comma"] | None = None
    """For a table: whether the decimal mark is a `point` or a `comma`, if a number such as 1,234
    could be either."""
    dates: Literal["day-first", "month-first"] | None = None
    """For a table: whether dates are `day-first` or `month-first`, if a date such as 01/02/2024
    could be either."""

    def refuse_all_but(self, allowed: set[str], kind: str) -> None:
        for name in sorted(self.model_fields_set - allowed):
            raise UsageError(f"--{name.replace('_', '-')} does not go with {kind}.")
