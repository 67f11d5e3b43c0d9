"""Finds the header and the cells of a table in a CSV, TSV, Parquet or xlsx file."""

import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
import pyarrow as pa
from pyarrow import compute, parquet

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError, suggest
from redraft_core.base.files import decode_file
from redraft_core.base.rows import (
    DELIMITERS,
    InvalidTable,
    NotCsv,
    csv_rows,
    excerpt,
    require_known_encoding,
)
from redraft_core.sandbox.base import MIB
from redraft_synth.admission.drafts import DAMAGED_ZIP

MOST_MIB, MOST_CELLS, MOST_COLUMNS = 256, 50_000_000, 50_000
LAST_ROW = 2**20
"""Of a sheet, as in Excel."""
TITLE_ROWS = 30
INDEX = ""
Row = tuple[int, list[str]]
_LIKE_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}$"
"""A stored 1.234 is written as 1.2340, so that only text can be ambiguous."""
_INDEX = re.compile(r"|Unnamed: 0(\.\d)?|__index_level_\d+__")


@dataclass(frozen=True)
class Cells:
    frame: pd.DataFrame
    """Text, indexed by its line or row in the file."""
    delimiter: str = ""
    """Empty for Parquet and xlsx, whose cells are typed."""

    def place(self, number: object) -> str:
        return f"{'line' if self.delimiter else 'row'} {number}"


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").split())


def key(name: str) -> str:
    return tidy(name).casefold()


def read_cells(path: Path, target: str | None, sheet: str | None) -> Cells:
    """Raises InvalidTable or UsageError."""
    cells = read_with_index(path, target, sheet)
    return replace(cells, frame=cells.frame.drop(columns=INDEX, errors="ignore"))


def read_with_index(path: Path, target: str | None, sheet: str | None) -> Cells:
    """An index that pandas saved is the column `INDEX`."""
    try:
        _check_size(path.stat().st_size)
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if magic == b"PK\x03\x04":
        return _read_workbook(path, target, sheet)
    if magic == b"\xd0\xcf\x11\xe0":
        raise InvalidTable("this is an .xls file, or has a password. Save it as plain xlsx or CSV")
    if sheet:
        raise InvalidTable("this is no workbook. Leave out --sheet")
    return _read_parquet(path, target) if magic == b"PAR1" else _read_csv(path, target)


def _check_size(size: int, cells: int = 0, columns: int = 0) -> None:
    if columns > MOST_COLUMNS:
        raise InvalidTable(f"a table may have at most {MOST_COLUMNS:,} columns. Save it with fewer")
    if size > MOST_MIB * MIB or cells > MOST_CELLS:
        raise InvalidTable(
            f"a table may have at most {MOST_MIB} MiB when unpacked, and {MOST_CELLS:,} cells. "
            "Save a sample of its rows"
        )


def _read_csv(path: Path, target: str | None) -> Cells:
    text, is_guessed = decode_file(path)
    if "\0" in text[:10_000] or text.lstrip().startswith(("{", "[{", "[\n", "<")):
        raise InvalidTable("this is not CSV, TSV, Parquet or xlsx. Save the table as one of them")
    require_known_encoding(path, text, is_guessed)
    top = {delimiter: _first_rows(text[:MIB], delimiter) for delimiter in DELIMITERS}
    headers = {name: found for name, rows in top.items() if (found := _header(rows, target))}
    if not headers:
        raise _no_target(target, [row for rows in top.values() for row in rows])
    delimiter = max(headers, key=lambda name: _width(headers[name][1]))
    start, header = headers[delimiter]
    # Titles become empty lines, so that a stray quote in one does no harm.
    body = "\n" * start + "".join(text.split("\n", start)[start:])
    return Cells(_frame(header, _whole_rows(body, delimiter, _width(header)), "line"), delimiter)


def _first_rows(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(NotCsv):
        rows.extend(islice(csv_rows(text, delimiter), TITLE_ROWS))
        # Line by line too, because a stray quote in a title swallows the header.
        for number, line in enumerate(text.split("\n")[:TITLE_ROWS], 1):
            rows.extend((number, cells) for _, cells in csv_rows(line, delimiter))
    return rows


def _whole_rows(text: str, delimiter: str, width: int) -> Iterator[Row]:
    try:
        for line, cells in csv_rows(text, delimiter, strict=True):
            if len(cells) < width and any(cells):
                raise InvalidTable(
                    f"line {line} has {counted(len(cells), 'cell')}, the header {width}: "
                    f"{excerpt(delimiter.join(cells))}. Complete the line, or remove it"
                )
            yield line, cells
    except NotCsv as error:
        raise InvalidTable(f"{error}. Close its quotes, and double any inside them") from None


def _read_parquet(path: Path, target: str | None) -> Cells:
    try:
        file = parquet.ParquetFile(path)
        facts = file.metadata
        size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
        _check_size(size, facts.num_rows * facts.num_columns, facts.num_columns)
        # A long text that many rows repeat is stored once, so measure it before decoding.
        table = parquet.ParquetFile(path, read_dictionary=range(facts.num_columns)).read()
        _check_size(sum(_text_size(part) for column in table.columns for part in column.chunks))
        header, columns = table.column_names, list(map(_as_text, table.column_names, table.columns))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InvalidTable(f"the file is damaged ({error}). Save it again") from None
    if not _header([(0, header)], target):
        raise _no_target(target, [(0, header)])
    frame = pd.concat(columns, axis=1, ignore_index=True)
    frame.index += 1
    return Cells(_named(frame[(frame != "").any(axis=1)], header, "row"))


def _text_size(part: Any) -> int:
    if not pa.types.is_dictionary(part.type):
        return 0
    lengths = compute.binary_length(part.dictionary.cast(pa.large_string()))
    return int(compute.sum(lengths.take(part.indices)).as_py() or 0)


def _as_text(name: str, column: Any) -> "pd.Series[str]":
    if pa.types.is_nested(column.type):
        raise InvalidTable(f"the column {name!r} holds lists or records. Save the table without it")
    if pa.types.is_timestamp(column.type):
        texts = column.to_pandas().astype("str")
    else:
        texts = column.cast(pa.string()).to_pandas()
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        texts = texts.mask(texts.str.match(_LIKE_THOUSANDS), texts + "0")
    return pd.Series(texts, dtype="str").fillna("").str.strip()


def _read_workbook(path: Path, target: str | None, wanted: str | None) -> Cells:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as values,
            closing(openpyxl.load_workbook(file, read_only=True)) as formulas,
        ):
            sheets = {sheet.title: sheet for sheet in values.worksheets}
            name, (start, header) = _choose_sheet(sheets, target, wanted)
            rows = _computed_rows(sheets[name], formulas[name], start)
            return Cells(_frame(header, rows, "row"))
    except (*DAMAGED_ZIP, SyntaxError, TypeError, AttributeError, OverflowError):
        raise InvalidTable("this is not a whole xlsx workbook. Save it as xlsx or CSV") from None


def _choose_sheet(sheets: dict[str, Any], target: str | None, name: str | None) -> tuple[str, Row]:
    tops = {}
    for title, sheet in sheets.items():
        sheet.reset_dimensions()  # Some programs write wrong ones.
        if not name or key(name) == key(title):
            rows = islice(sheet.iter_rows(), TITLE_ROWS)
            tops[title] = [(n, list(map(_shown, row))) for n, row in enumerate(rows, 1)]
    if name and not tops:
        raise InvalidTable(f"there is no sheet {name!r}. {suggest(name, sheets)}")
    found = {title: header for title, rows in tops.items() if (header := _header(rows, target))}
    if not found:
        raise _no_target(target, [row for rows in tops.values() for row in rows])
    if len(found) > 1:
        titles = " and ".join(map(repr, found))
        raise InvalidTable(f"the sheets {titles} have the column {target!r}. Choose with --sheet")
    return found.popitem()


def _computed_rows(values: Any, formulas: Any, start: int) -> Iterator[Row]:
    formulas.reset_dimensions()
    pairs = zip(values.iter_rows(start + 1), formulas.iter_rows(start + 1), strict=True)
    cells = 0
    for number, (row, written) in enumerate(pairs, start + 1):
        # A file of a few bytes can name a far cell, and all before it are then read as empty.
        _check_size(0, cells := cells + len(row))
        if number > LAST_ROW:
            raise InvalidTable(f"a sheet may have at most {LAST_ROW:,} rows. Save the table as CSV")
        for cell, source in zip(row, written, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise InvalidTable(
                    f"the formula in {source.coordinate} has no stored value. "
                    "Open the workbook in a spreadsheet program, and save it again"
                )
        yield number, list(map(_shown, row))


def _shown(cell: Any) -> str:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    if type(cell.value) is float and re.match(_LIKE_THOUSANDS, str(cell.value)):
        return f"{cell.value}0"
    return "" if cell.value is None else str(cell.value).strip()


def _width(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def _header(rows: list[Row], target: str | None) -> Row | None:
    """The widest row that names the target, which a title may do too."""
    named = [row for row in rows if target and key(target) in map(key, row[1])]
    return max(named, key=lambda row: _width(row[1]), default=None)


def _no_target(target: str | None, rows: list[Row]) -> InvalidTable:
    _, widest = max(rows, key=lambda row: _width(row[1]), default=(0, [""]))
    if not (names := [tidy(name)[:60] for name in widest if name]):
        return InvalidTable("the file is empty. Give a table with a header")
    cause = (
        f"there is no column {target!r}" if target else "name the column to predict with --target"
    )
    return InvalidTable(f"{cause}. {suggest(target or '', names)}")


def _frame(header: list[str], rows: Iterable[Row], place: str) -> pd.DataFrame:
    width = _width(header)
    header = header[:width]
    _check_size(0, columns=width)

    def data() -> Iterator[Row]:
        for number, cells in rows:
            if any(cells[width:]):
                raise InvalidTable(
                    f"{place} {number} has {excerpt(cells[_width(cells) - 1])} beyond the header's "
                    f"{width} columns. Name its column, or quote a cell that holds the separator"
                )
            cells = cells[:width] + [""] * (width - len(cells))
            if any(cells) and cells != header:  # Joined files repeat the header.
                yield number, cells

    # In parts, because Python's strings take ten times the memory.
    parts, source = [], data()
    while part := dict(islice(source, 1 + 200_000 // width)):
        parts.append(pd.DataFrame(list(part.values()), list(part), dtype="str"))
        _check_size(0, len(parts) * len(part) * width)
    if not parts:
        raise InvalidTable("there are no rows below the header. Add them")
    return _named(pd.concat(parts), header, place)


def _named(frame: pd.DataFrame, header: list[str], place: str) -> pd.DataFrame:
    """Without columns that have no name and no cells. Pandas' index comes first."""
    kept: dict[str, int] = {}
    index: list[int] = []
    for number, name in enumerate(map(tidy, header)):
        filled = frame[number][frame[number] != ""]
        is_index = _INDEX.fullmatch(name) and (name or (not kept and filled.str.isdigit().all()))
        if is_index and not (index or filled.empty):
            index.append(number)
        if is_index or (not name and filled.empty):
            continue
        if not name:
            raise InvalidTable(
                f"column {number + 1} has no name, but {excerpt(filled.iloc[0])} in "
                f"{place} {filled.index[0]}. Name it, or remove it"
            )
        if key(name) in kept:
            raise InvalidTable(
                f"columns {kept[key(name)] + 1} and {number + 1} are both {name!r}. Rename one"
            )
        kept[key(name)] = number
    names = [INDEX] * len(index) + [tidy(header[number]) for number in kept.values()]
    return frame[[*index, *kept.values()]].set_axis(names, axis=1)
