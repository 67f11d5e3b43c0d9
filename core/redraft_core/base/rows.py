"""Reads rows from CSV and JSON lines, however they were saved."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.base.nesting import TOO_DEEP, TooDeep, shallow

Rows = Iterator[tuple[str, Mapping[str, Any]]]
"""Each row with its place in the file."""
DELIMITERS = ",;\t|"
csv.field_size_limit(2**24)


class InvalidTable(Exception):
    """The message names the line or column at fault, and never an answer."""


class NoHeader(InvalidTable):
    pass


class NotCsv(InvalidTable):
    pass


def canonical(cell: str) -> str:
    """One spelling for an id or a label: spreadsheets and pandas turn 3 into 3.0."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", cell.strip())


def excerpt(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


def require_known_encoding(path: Path, text: str, is_guessed: bool) -> None:
    """Refuse the result of `decode_file` if a wrong guess has garbled it.

    Chinese or Cyrillic read as Western has many accents in a row. And in UTF-8 with a stray Windows
    byte, ftfy leaves a few letters as two, such as the first of Île.
    """
    garbled = r"[^\0-\x7f]{4}|[ÃÄÅ][^\0-\x7f\xc0-\xff]"
    if is_guessed and (found := re.search(garbled, text)):
        line = text.count("\n", 0, found.start()) + 1
        raise UsageError(
            f"{path}, line {line}, is in an encoding that cannot be told. Save it as UTF-8."
        )


def csv_rows(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its last line. Raises NotCsv."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 0
    try:
        for row in reader:
            line = reader.line_num
            yield line, [cell.strip() for cell in row]
    except csv.Error as error:
        raise NotCsv(f"line {line + 1} is not valid CSV: {error}") from None


def split_table(
    text: str, *columns: str, strict: bool = False
) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The delimiter, the header and the numbered rows below it. Titles above it are skipped."""
    wanted = [column.lower() for column in columns]
    for delimiter in DELIMITERS:
        rows = csv_rows(text, delimiter, strict)
        has_header = False
        try:
            for line, row in rows:
                header = [cell.lower() for cell in row]
                if has_header := all(column in header for column in wanted):
                    if repeated := [column for column in wanted if header.count(column) > 1]:
                        raise InvalidTable(f"the column '{repeated[0]}' appears twice")
                    return delimiter, header, [(n, cells) for n, cells in rows if any(cells)]
                if line > 20:
                    break
        except NotCsv:
            if has_header:
                raise
    raise NoHeader(f"no header line has the columns {' and '.join(map(repr, columns))}")


def json_rows(path: Path, text: str) -> Rows:
    """One object a line, or a list of them. Numbers keep their spelling."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
    position, line = 0, 1
    while start := re.compile(r"[^\s\ufeff]").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
            shallow(value)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
        except (RecursionError, TooDeep):
            raise UsageError(f"{path}, line {line}: {TOO_DEEP}.") from None
        for number, row in enumerate(value, 1) if isinstance(value, list) else [(0, value)]:
            place = f"item {number}" if number else f"line {line}"
            if not isinstance(row, dict):
                raise UsageError(f"{path}, {place}: must be a JSON object.")
            yield place, row
        line += text.count("\n", start.start(), position)
