"""Reads a table of predictions, or of answers, however it was saved."""

import math
import re
from collections.abc import Collection
from contextlib import suppress

from redraft_core.base.rows import InvalidTable, canonical, excerpt, split_table


def read_column(
    text: str, id_column: str, target: str, numeric: bool, classes: Collection[str] = ()
) -> dict[str, str | float]:
    """The value of `target` for each id."""
    delimiter, header, rows = split_table(text, id_column, target)
    id_at, target_at = header.index(id_column.lower()), header.index(target.lower())
    values: dict[str, str | float] = {}
    for line, row in rows:
        if any(row[len(header) :]) or len(row) <= max(id_at, target_at):
            raise InvalidTable(f"line {line} has {len(row)} cells, the header {len(header)}")
        row_id, cell = canonical(row[id_at]), row[target_at]
        if row_id in values:
            raise InvalidTable(f"line {line} repeats the id {excerpt(row_id)}")
        if not cell:
            raise InvalidTable(f"line {line} has no value")
        if numeric:
            values[row_id] = _number(cell, line, delimiter)
        elif classes and canonical(cell) not in classes:
            raise InvalidTable(f"line {line} has the unknown label {excerpt(cell)}")
        else:
            values[row_id] = canonical(cell)
    return values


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
