"""Reads the user's table, and the new rows in the same spelling."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from redraft.solve.tables.forms import FORMS
from redraft_core.base.console import counted, notify
from redraft_core.base.errors import suggest
from redraft_core.base.rows import InvalidTable, excerpt
from redraft_synth.sources.tables.examples import Examples, examples_of, faults_of, is_unlabelled
from redraft_synth.sources.tables.options import TableOptions
from redraft_synth.sources.tables.reading import Cells, key, read_cells, read_with_index
from redraft_synth.sources.tables.spelling import MISSING, respell

FEW_VALUES = 30
"""In a text column with no more, a new value may well be a misspelling."""
_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|key)$|^id[\W_]|^(?:index|rownames?)$)|[a-z]I[dD]$")


@dataclass(frozen=True)
class Table:
    examples: Examples
    cells: Cells
    """The examples' rows, as the file spells them."""
    target: str
    rare_rows: int
    """Left out, because their classes are too rare to score."""

    @property
    def spellings(self) -> dict[str, str]:
        """Each class as the file most often spells it."""
        if not self.examples.classes:
            return {}
        by_class = self.cells.frame[self.target].groupby(self.examples.labels.to_numpy())
        return {str(label): str(own.value_counts().index[0]) for label, own in by_class}


@dataclass(frozen=True)
class NewRows:
    identifying: pd.DataFrame
    """As the file spells them."""
    features: pd.DataFrame


def read_table(path: Path, options: TableOptions) -> Table:
    with faults_of(path):
        cells = read_cells(path, options.target, options.sheet)
        target = next(
            name for name in cells.frame.columns if key(name) == key(options.target or "")
        )
        # Row numbers often follow the labels, which would flatter any model and then fail it.
        kept = {key(name) for name in (target, options.time or "", *options.drop)}
        named = [name for name in cells.frame.columns if _ID.search(name) and key(name) not in kept]
        distinct = cells.frame.drop_duplicates() if named else cells.frame
        ids = [name for name in named if _tells_rows_apart(distinct[name])]
        for name in ids:
            notify(f"Note: {name!r} identifies the rows, so nothing is predicted from it.")
        examples = examples_of(cells, options.model_copy(update={"drop": (*options.drop, *ids)}))
    rare_rows = int((~is_unlabelled(cells.frame[target])).sum()) - len(examples.labels)
    used = replace(cells, frame=cells.frame.loc[examples.labels.index])
    return Table(examples, used, target, rare_rows)


def read_new_rows(path: Path, table: Table, options: TableOptions) -> NewRows:
    wanted = list(table.examples.features.columns)
    with faults_of(path):
        cells = _cells(path, wanted, options.sheet)
        names = {key(name): name for name in cells.frame.columns}
        if missing := [name for name in wanted if key(name) not in names]:
            raise InvalidTable(
                f"it lacks {', '.join(map(repr, missing[:5]))}, which the model would learn from. "
                f"Add that, or pass --drop {','.join(missing)!r}. "
                + suggest(missing[0], filter(None, cells.frame.columns))
            )
        own = [names[key(name)] for name in wanted]
        raw = replace(cells, frame=cells.frame[own].set_axis(wanted, axis=1))
        features = _respelled(raw, table, options)
        _check_forms(features, table.examples.features, cells)
    given = cells.frame.drop(columns=names.get(key(table.target), []))
    measured = {names[key(name)] for name in wanted if not _identifies(name, table.examples)}
    identifying = given.drop(columns=list(measured))
    if identifying.empty or identifying.duplicated().any():
        identifying = given
    if any(identifying[name].str.match("[=@]").any() for name in identifying.columns):
        notify(
            f"Note: cells of {path} that begin with = or @ are copied as they are. "
            "A spreadsheet may take them for formulas."
        )
    return NewRows(identifying, features)


def _tells_rows_apart(column: "pd.Series[str]") -> bool:
    return column.is_unique and not column.str.fullmatch(r"-?\d*[.,]\d+(?:e-?\d+)?").any()


def _identifies(feature: str, examples: Examples) -> bool:
    places = examples.plan.time, *(examples.plan.group or "").split(",")
    is_named = feature in places or bool(_ID.search(feature))
    return is_named or _tells_rows_apart(examples.features[feature])


def _cells(path: Path, wanted: list[str], sheet: str | None) -> Cells:
    """The header is found by a column's name. --sheet may be meant for the other file alone."""
    faults = []
    for name in dict.fromkeys((wanted[0], wanted[-1])):
        for choice in dict.fromkeys((None, sheet)):
            try:
                return read_with_index(path, name, choice)
            except InvalidTable as fault:
                faults.append(fault)
    raise next((fault for fault in faults if "there is no column" not in str(fault)), faults[0])


def _respelled(new: Cells, table: Table, options: TableOptions) -> pd.DataFrame:
    """A few new rows often leave open what 01/02/2024 or 1,234 means, and the table settles it."""
    known = table.examples.features
    raw, columns = table.cells.frame[known.columns], {}
    if new.delimiter == table.cells.delimiter:
        with suppress(InvalidTable):
            both = pd.concat([raw, new.frame], ignore_index=True)
            both = respell(replace(new, frame=both), options)
            columns = {
                name: both[name].iloc[len(raw) :].set_axis(new.frame.index)
                for name in known.columns
                if both[name].array[: len(raw)].equals(known[name].array)
                and _form_of(both[name]) == _form_of(known[name])
            }
    for name in known.columns.difference(list(columns)):
        if known[name].equals(raw[name]) and not _form_of(known[name]):  # Text and codes stay.
            columns[name] = new.frame[name].str.normalize("NFC")
    if rest := [name for name in known.columns if name not in columns]:
        alone = respell(replace(new, frame=new.frame[rest]), options)
        columns |= {name: alone[name].mask(alone[name].isin(MISSING), "") for name in rest}
    return pd.DataFrame({name: columns[name] for name in known.columns})


def _form_of(column: "pd.Series[str]") -> str | None:
    filled = column[column != ""]
    fitting = (form for form, pattern in FORMS.items() if filled.str.fullmatch(pattern).all())
    return None if filled.empty else next(fitting, None)


def _check_forms(new: pd.DataFrame, known: pd.DataFrame, cells: Cells) -> None:
    for name in known.columns:
        if form := _form_of(known[name]):
            odd = new[name][(new[name] != "") & ~new[name].str.fullmatch(FORMS[form])]
            if not odd.empty:
                raise InvalidTable(
                    f"{cells.place(odd.index[0])} has {excerpt(odd.iloc[0])} under {name!r}, where "
                    f"the table has only {form}. Correct or empty it"
                )
        elif known[name].nunique() <= FEW_VALUES:
            unseen = new[name][~new[name].isin(["", *known[name].unique()])]
            if not unseen.empty:
                notify(
                    f"Note: under {name!r}, the table lacks the value of "
                    f"{counted(len(unseen), 'new row')}, such as {excerpt(unseen.iloc[0])}."
                )
