"""Reads a file of questions: CSV, TSV, JSONL, JSON or Parquet."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

from redraft_core.errors import UsageError
from redraft_core.files import read_text
from redraft_graders.predictions import InvalidTable, NoHeader, canonical, split_table

_QUESTION = ("question", "problem")
_ANSWER = ("answer", "final answer", "ground_truth", "gold", "answers")
_ID = ("task_id", "id")
_READ = {*_QUESTION, *_ANSWER, *_ID, "answer_type", "canary", "image", "file_name"}
LONGEST_QUESTION = 200_000
Rows = Iterator[tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    gold: str | None = field(repr=False)
    answer_type: str = ""
    canary: str = ""
    has_attachment: bool = False


def read_questions(path: Path, may_be_encrypted: bool = False) -> list[Question]:
    found: dict[str, Question] = {}
    for number, (place, row) in enumerate(_rows(path)):
        where = f"{path}, {place}"
        fields = {str(key).strip().lower(): value for key, value in row.items()}
        text, gold, name = (_first(fields, names, where) for names in (_QUESTION, _ANSWER, _ID))
        canary = _first(fields, ("canary",), where)
        if may_be_encrypted and canary and not re.search(r"\s", text):
            text, gold = (_decrypted(each, canary, where) for each in (text, gold))
        if not text or len(text) > LONGEST_QUESTION:
            raise UsageError(
                f"{where}: needs a `question`, of {LONGEST_QUESTION} characters or less."
            )
        # It names a folder.
        name = re.sub(r"[^\w.-]|^\.", "_", canonical(name))[:60] or str(number)
        if name in found:
            raise UsageError(f"{where}: the id {name} is used twice.")
        has_attachment = bool(fields.get("image") or fields.get("file_name"))
        kind = _first(fields, ("answer_type",), where)
        found[name] = Question(name, text, gold or None, kind, canary, has_attachment)
    if not found:
        raise UsageError(f"{path} holds no question.")
    return list(found.values())


def _first(fields: Mapping[str, Any], names: tuple[str, ...], where: str) -> str:
    name = next((name for name in names if name in fields), "")
    items = value if isinstance(value := fields.get(name), list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise UsageError(f"{where}: `{name}` must be text, a number or a list of those.")
    text = ", ".join(str(item).strip() for item in items if item is not None)
    return text.encode(errors="replace").decode()


def _decrypted(text: str, canary: str, where: str) -> str:
    key = cycle(hashlib.sha256(canary.encode()).digest())
    try:
        return bytes(
            a ^ b for a, b in zip(base64.b64decode(text, validate=True), key, strict=False)
        ).decode()
    except ValueError:
        raise UsageError(f"{where}: the text does not decrypt with its canary.") from None


def _rows(path: Path) -> Rows:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if magic == b"PAR1":
        return _parquet_rows(path)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or magic.startswith(b"\x1f\x8b"):
        raise UsageError(f"{path} is a spreadsheet or an archive. Save it as CSV or JSONL.")
    text = read_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith("{")
    return json_rows(path, text) if is_json else _table_rows(path, text)


def _parquet_rows(path: Path) -> Rows:
    import pyarrow.parquet as parquet

    try:
        table = parquet.ParquetFile(path)
        columns = [name for name in table.schema_arrow.names if name.lower() in _READ]
        rows = (
            row for batch in table.iter_batches(64, columns=columns) for row in batch.to_pylist()
        )
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (ValueError, OSError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def json_rows(path: Path, text: str) -> Rows:
    """One object a line, or a list of them. Numbers keep their spelling."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
    position, line = 0, 1
    while start := re.compile(r"[^\s\ufeff]").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
        except RecursionError:
            raise UsageError(f"{path}, line {line}: nested too deeply.") from None
        for number, row in enumerate(value, 1) if isinstance(value, list) else [(0, value)]:
            place = f"item {number}" if number else f"line {line}"
            if not isinstance(row, dict):
                raise UsageError(f"{path}, {place}: must be a JSON object.")
            yield place, row
        line += text.count("\n", start.start(), position)


def _table_rows(path: Path, text: str) -> Rows:
    for column in _QUESTION:
        try:
            with suppress(NoHeader):
                _, header, rows = split_table(text, column, strict=True)
                break
        except InvalidTable as invalid:
            raise UsageError(f"{path}: {invalid}.") from None
    else:
        raise UsageError(f"{path} needs a header line with a column named `question`.")
    if twice := [name for name in header if name in _READ and header.count(name) > 1]:
        raise UsageError(f"{path}: the column '{twice[0]}' appears twice.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}, line {line} has {len(cells)} cells, the header {len(header)}. "
                "Put quotes around a cell that holds a separator."
            )
        yield f"line {line}", dict(zip(header, cells, strict=False))
