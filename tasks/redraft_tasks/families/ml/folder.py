"""An ML task on disk: `task.yaml`, `prepared/public` and `prepared/private`."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from redraft_core.base.errors import UsageError
from redraft_core.base.files import SPEC, checksum, checksum_files, read_text
from redraft_core.base.rows import InvalidTable, canonical
from redraft_core.sandbox.base import MIB, Limits
from redraft_core.store.outcomes import Verdict
from redraft_core.store.task_file import TaskFile
from redraft_graders.metric_names import METRICS, AnySpelling
from redraft_graders.metrics import Measure, Prediction, measure
from redraft_graders.predictions import check_ids, read_column, read_probabilities

if TYPE_CHECKING:
    import pandas as pd

PUBLIC, PRIVATE = Path("prepared/public"), Path("prepared/private")
DESCRIPTION, START = "description.md", "start.py"
Split = Literal["validation", "test"]
SPLITS: tuple[Split, ...] = ("validation", "test")


def _quoted(label: object) -> object:
    if isinstance(label, bool):
        raise ValueError("YAML reads yes, no, true and false as booleans. Put them in quotes.")
    return label


class Spec(TaskFile):
    target: str
    metric: AnySpelling
    id_column: str = "id"
    classes: tuple[Annotated[str, BeforeValidator(_quoted)], ...] = ()
    limits: Limits = Limits()
    defects: tuple[str, ...] = ()
    group: str | None = None
    """What the rows were grouped by, or `none`. If set, admission does not look for groups."""
    time: str | None = None
    """What the rows were ordered by, or `none`. If set, admission does not look for drift."""
    positive: Annotated[str, BeforeValidator(_quoted)] | None = None
    """The label whose F1 counts. Without one, F1 is the mean over the labels."""

    @property
    def metric_title(self) -> str:
        if self.metric == "f1":
            return f"F1 of {self.positive!r}" if self.positive else "macro F1"
        return METRICS[self.metric].title

    @property
    def is_numeric(self) -> bool:
        return METRICS[self.metric].predicts == "numbers"

    @property
    def wants_probabilities(self) -> bool:
        return METRICS[self.metric].predicts == "probabilities"


class TaskFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.spec = Spec.read(path / SPEC)
        self.description = read_text(path / PUBLIC / DESCRIPTION, max_mib=1).strip()
        start = path / PUBLIC / START
        self.start = read_text(start, max_mib=1).strip() if start.is_file() else ""
        self._classes = set(map(canonical, self.spec.classes))
        self.answers = {split: self._read_answers(split) for split in SPLITS}
        self._ids = self.answers["validation"].keys() | self.answers["test"].keys()
        if shared := self.answers["validation"].keys() & self.answers["test"].keys():
            raise UsageError(f"{path}: the id {min(shared)} is in both private splits.")
        self._check_public_files()
        labels = self._check_public_tables()
        answers = {str(label) for split in self.answers.values() for label in split.values()}
        self._classes = self._classes or labels | answers
        self.classes = sorted(self._classes)
        self._check_metric()
        private = [path / PRIVATE / f"{split}.csv" for split in SPLITS]
        data = checksum_files([*self.public_files(), *private])
        unset = set() if self.spec.positive else {"positive"}  # Older checksums lack the key.
        self.checksum = checksum([data, self.spec.model_dump(exclude={"group", "time", *unset})])

    def public_files(self) -> list[Path]:
        return sorted((self.path / PUBLIC).glob("[!.]*"))

    def measure(self, submission: str, split: Split) -> Measure:
        """Raises InvalidTable, for reasons that depend neither on `split` nor on any label."""
        spec = self.spec
        predictions: Mapping[str, Prediction]
        if spec.wants_probabilities:
            predictions = read_probabilities(submission, spec.id_column, spec.target, self.classes)
        else:
            predictions = self._read(submission)
        check_ids(predictions, self._ids)
        return measure(spec.metric, self.answers[split], predictions, spec.positive)

    def grade(self, submission: str) -> Verdict:
        try:
            measured = self.measure(submission, "test")
        except InvalidTable as invalid:
            return Verdict("invalid_submission", 0.0, message=f"Invalid submission: {invalid}.")
        details = {"standard_error": round(measured.standard_error, 6)}
        return Verdict("ok", measured.score, self.spec.metric, measured.value, details=details)

    def _read(self, text: str) -> dict[str, str | float]:
        spec = self.spec
        return read_column(text, spec.id_column, spec.target, spec.is_numeric, self._classes)

    def _read_answers(self, split: Split) -> dict[str, str | float]:
        path = self.path / PRIVATE / f"{split}.csv"
        try:
            answers = self._read(read_text(path))
        except InvalidTable as invalid:
            raise UsageError(f"{path}: {invalid}.") from None
        if len(set(answers.values())) < 2:
            raise UsageError(f"{path} needs at least two different answers to score against.")
        return answers

    def _check_metric(self) -> None:
        spec, place = self.spec, self.path / SPEC
        if spec.wants_probabilities and not spec.classes:
            raise UsageError(f"{place}: {spec.metric} needs `classes`, to name the probabilities.")
        if spec.positive and spec.metric != "f1":
            raise UsageError(f"{place}: `positive` goes with the metric f1.")
        for split, answers in self.answers.items():
            if spec.positive and spec.positive not in answers.values():
                raise UsageError(f"{place}: no row of {split}.csv has the label {spec.positive!r}.")

    def _check_public_files(self) -> None:
        files, limit = self.public_files(), self.spec.limits.disk_mib
        if others := [path for path in files if not path.is_file()]:
            raise UsageError(f"{others[0]} would not reach the sandbox. Only plain files do.")
        if sum(path.stat().st_size for path in files) > limit * MIB / 2:
            raise UsageError(
                f"{self.path}: the public files fill over half of the sandbox's {limit} MiB. "
                f"Raise limits.disk_mib in {SPEC}."
            )

    def _check_public_tables(self) -> set[str]:
        """Returns the training labels. A broken task would look like a score of 0 or 100."""
        spec, folder = self.spec, self.path / PUBLIC
        train, train_ids = self._read_table(folder / "train.csv", spec.target)
        test, test_ids = self._read_table(folder / "test.csv")
        if leaked := self._ids & train_ids:
            raise UsageError(
                f"{folder / 'train.csv'} gives away the label of the scored id {min(leaked)}."
            )
        if spec.target in test or test_ids != self._ids:
            raise UsageError(
                f"{folder / 'test.csv'} must hold the private splits' rows, "
                f"without '{spec.target}'."
            )
        if odd := set(train.columns) ^ {spec.target, *test.columns}:
            raise UsageError(f"{folder}: only one of train.csv and test.csv has '{min(odd)}'.")
        labels = set(map(canonical, train[spec.target])) - {""}
        self.unlabelled = int((train[spec.target].str.strip() == "").sum())
        if len(labels) < 2:
            raise UsageError(f"{folder / 'train.csv'} needs at least two different labels.")
        if not spec.is_numeric and labels.isdisjoint(self.answers["test"].values()):
            raise UsageError(f"{self.path}: no label of train.csv is among the private answers.")
        return labels

    def _read_table(self, path: Path, *needed: str) -> tuple["pd.DataFrame", set[str]]:
        """A public table as text, and its ids."""
        import pandas as pd

        id_column = self.spec.id_column
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                table = pd.read_csv(path, dtype=object, na_filter=False, index_col=False)
        except (OSError, ValueError, pd.errors.ParserWarning) as error:
            raise UsageError(f"Cannot read {path} as UTF-8 CSV: {error}") from None
        if missing := [column for column in (id_column, *needed) if column not in table]:
            header = ",".join(table.columns)[:80]
            raise UsageError(f"{path} has no column '{missing[0]}' between commas in {header!r}.")
        ids: set[str] = set()
        for number, row_id in enumerate(map(canonical, table[id_column]), 1):
            if not row_id or row_id in ids:
                raise UsageError(f"{path}: data row {number} needs an '{id_column}' of its own.")
            ids.add(row_id)
        return table, ids
