"""Puts a submission's rows and columns in the sample's order, and leaves its values alone.

Some official graders go by position, and would silently score a reordered file wrongly.
"""

import csv
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from redraft_core.base.errors import Failure
from redraft_core.base.rows import InvalidTable, canonical, excerpt

_NO_VALUE = frozenset({"", "nan", "NaN", "NA", "n/a", "N/A", "null", "None"})
Rows = Iterator[tuple[int, list[str]]]


def read_rows(path: Path) -> Rows:
    """The rows that are not blank, with their line numbers."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        try:
            for row in reader:
                if "".join(row).strip():
                    yield reader.line_num, row
        except UnicodeDecodeError:
            raise InvalidTable("the file is not UTF-8 text") from None
        except csv.Error as error:
            raise InvalidTable(f"line {reader.line_num} is not valid CSV: {error}") from None


def tidy(submission: Path, sample: Path, tidied: Path) -> str | None:
    """Describes the first blank cell or odd column. The grader decides whether that matters."""
    wanted_rows, rows = _sample_rows(sample), read_rows(submission)
    columns = next(wanted_rows)[1]
    key = "Comment" if "Comment" in columns else columns[0]  # The insults have no ids.
    header = _header(rows, key)
    places = {name: place for place, name in enumerate(columns)}
    order = sorted(range(len(header)), key=lambda at: places.get(header[at], len(places)))
    at, held_back = header.index(key), defaultdict[str, deque[tuple[int, list[str]]]](deque)
    missing, first_missing = 0, ""
    defect = next((f"it lacks the sample's column '{c}'" for c in columns if c not in header), None)
    with tidied.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header[place] for place in order)
        for _, wanted in wanted_rows:
            name = canonical(wanted[places[key]])
            # Only rows that come before their turn are held, so an ordered file takes no memory.
            while name not in held_back and (numbered := next(rows, None)):
                held_back[canonical(_full_row(*numbered, header)[at])].append(numbered)
            if name not in held_back:
                missing, first_missing = missing + 1, first_missing or name
                continue
            line, row = held_back[name].popleft()
            if not defect and (blank := _NO_VALUE.intersection(row)):
                defect = f"line {line} has no value for {excerpt(header[row.index(min(blank))])}"
            if not held_back[name]:
                del held_back[name]
            row[at] = wanted[places[key]]
            writer.writerow(row[place] for place in order)
    if missing:
        raise InvalidTable(
            f"{missing} of the sample's rows are missing, such as {key} {excerpt(first_missing)}"
        )
    if surplus := next((held[0] for held in held_back.values()), None) or next(rows, None):
        name = excerpt(_full_row(*surplus, header)[at])
        raise InvalidTable(f"line {surplus[0]} has the {key} {name}, which is unknown or repeated")
    extra = (f"the sample has no column {excerpt(name)}" for name in header if name not in places)
    return defect or next(extra, None)


def _sample_rows(sample: Path) -> Rows:
    try:
        yield from read_rows(sample)
    except (InvalidTable, OSError) as error:
        raise Failure("judge", f"{sample}: {error}") from None


def _header(rows: Rows, key: str) -> list[str]:
    header = [name.strip() for name in next(rows, (0, []))[1]]
    if not header:
        raise InvalidTable("the file is empty")
    if key not in header:
        raise InvalidTable(
            f"the header {excerpt(','.join(header))} has no column '{key}' between commas"
        )
    if len(set(header)) < len(header):
        repeated = next(name for name in header if header.count(name) > 1)
        raise InvalidTable(f"the column {excerpt(repeated)} appears twice")
    return header


def _full_row(line: int, row: list[str], header: list[str]) -> list[str]:
    if len(row) != len(header):
        raise InvalidTable(f"line {line} has {len(row)} cells, the header {len(header)}")
    return row
