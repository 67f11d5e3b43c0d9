"""Reads a table of predictions, or of answers, however it was saved."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from redraft_core.base.rows import InvalidTable, canonical, excerpt, split_table


def read_column(
    text: str, id_column: str, target: str, numeric: bool, classes: Collection[str] = ()
) -> dict[str, str | float]:
    """The value of `target` for each id."""
    values: dict[str, str | float] = {}
    for row_id, (cell,), line, delimiter in _rows(text, id_column, target):
        if numeric:
            values[row_id] = _number(cell, line, delimiter)
        elif classes and canonical(cell) not in classes:
            raise InvalidTable(f"line {line} has the unknown label {excerpt(cell)}")
        else:
            values[row_id] = canonical(cell)
    return values


def probability_column(target: str, label: str) -> str:
    return f"{target}_{label}"


def read_probabilities(
    text: str, id_column: str, target: str, classes: Sequence[str]
) -> dict[str, dict[str, float]]:
    """For each id, the probability of each class."""
    names = [probability_column(target, label) for label in classes]
    rows: dict[str, dict[str, float]] = {}
    for row_id, cells, line, delimiter in _rows(text, id_column, *names):
        numbers = [_number(cell, line, delimiter) for cell in cells]
        if min(numbers) < -1e-6 or abs(sum(numbers) - 1) > 1e-3:
            raise InvalidTable(f"line {line} needs probabilities from 0 to 1 that add up to 1")
        rows[row_id] = dict(zip(classes, numbers, strict=True))
    return rows


def _rows(text: str, id_column: str, *columns: str) -> Iterator[tuple[str, list[str], int, str]]:
    """Each row's id, its cells under `columns`, its line and the delimiter."""
    delimiter, header, rows = split_table(text, id_column, *columns)
    places, seen = [header.index(name.lower()) for name in (id_column, *columns)], set()
    for line, row in rows:
        if any(row[len(header) :]) or len(row) <= max(places):
            raise InvalidTable(f"line {line} has {len(row)} cells, the header {len(header)}")
        row_id, cells = canonical(row[places[0]]), [row[place] for place in places[1:]]
        if row_id in seen:
            raise InvalidTable(f"line {line} repeats the id {excerpt(row_id)}")
        if not all(cells):
            raise InvalidTable(f"line {line} has no value")
        seen.add(row_id)
        yield row_id, cells, line, delimiter


def check_ids(found: Collection[str], wanted: Collection[str]) -> None:
    if unknown := [row_id for row_id in found if row_id not in wanted]:
        raise InvalidTable(f"the id {excerpt(unknown[0])} is not in test.csv")
    if missing := sorted(row_id for row_id in wanted if row_id not in found):
        raise InvalidTable(f"{len(missing)} rows of test.csv are missing, such as id {missing[0]}")


def _number(cell: str, line: int, delimiter: str) -> float:
    plain = cell.replace("\N{MINUS SIGN}", "-")
    if delimiter != "," and "." not in plain:
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", plain):
            raise InvalidTable(
                f"line {line} has {excerpt(cell)}, where the comma may mark decimals or "
                "thousands; write numbers with a decimal point alone"
            )
        plain = plain.replace(",", ".")
    with suppress(ValueError):
        if math.isfinite(number := float(plain)):
            return number
    raise InvalidTable(f"line {line} has {excerpt(cell)}, which is not a plain, finite number")
