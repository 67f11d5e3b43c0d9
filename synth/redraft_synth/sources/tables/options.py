"""How to read a user's table, and what task to make of it."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from redraft_core.settings.base import Names, Settings
from redraft_core.settings.traits import Trait
from redraft_graders.metric_names import METRICS, metric_named

FEWEST_ROWS = 40


class TableOptions(Settings):
    target: str | None = None
    """The table's column to predict, in any letter case."""
    name: str | None = None
    """The name of the tasks and of their source. Default: the file's name."""
    objective: Literal["classification", "regression"] | None = None
    """The kind of prediction. Default: `classification` for text or for up to 10 different whole
    numbers, and otherwise `regression`."""
    drop: Names = ()
    """Columns to leave out, such as `name,refund_date`."""
    group: str | None = None
    """A column, such as a patient's id, whose rows with one value stay in one split. `none` turns
    that off. Default: Redraft looks for one."""
    time: str | None = None
    """A column of times, so that the training rows are the earliest. `rows` takes the file's order,
    and `none` turns that off. Default: Redraft looks for one."""
    description: str | None = None
    """What the agent is told about the data."""
    max_rows: Annotated[int, Field(ge=FEWEST_ROWS)] | None = None
    """Give each task a sample of this many rows. Default: all rows."""
    defects: bool = False
    """Spoil the data as in the built-in tasks, such as with blanks and mixed units, so that the
    agent has more to mend."""
    sheet: str | None = None
    """The workbook's sheet to read, if several have the target column."""
    decimal: Literal["point", "comma"] | None = None
    """Whether the decimal mark is a `point` or a `comma`, if a number such as 1,234 could be
    either."""
    dates: Literal["day-first", "month-first"] | None = None
    """Whether dates are `day-first` or `month-first`, if a date such as 01/02/2024 could be
    either."""
    metric: Annotated[Annotated[str, AfterValidator(metric_named)] | None, Trait.ADDED] = None
    """How predictions are scored: balanced_accuracy, accuracy, f1, auc, log_loss, r2, rmse or mae.
    Default: balanced_accuracy for classes, and r2 for numbers."""
    positive: Annotated[str | None, Trait.ADDED] = None
    """With `--metric f1`, the label that counts as positive. Default: of two labels, 1, true or
    yes, or else the rarer one."""

    @property
    def chosen_objective(self) -> str | None:
        if not self.metric:
            return self.objective
        is_numeric = METRICS[metric_named(self.metric)].predicts == "numbers"
        return "regression" if is_numeric else "classification"

    @model_validator(mode="after")
    def _metric_fits(self) -> Self:
        if self.objective not in (None, self.chosen_objective):
            raise ValueError(
                f"{self.metric} is no metric for a {self.objective}. Change one of them."
            )
        if self.positive and self.metric != "f1":
            raise ValueError("--positive goes with --metric f1.")
        return self
