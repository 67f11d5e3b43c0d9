"""Reads a file of questions: CSV, TSV, JSONL, JSON or Parquet."""

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import decode_file, well_formed
from redraft_core.base.rows import (
    InvalidTable,
    NoHeader,
    Rows,
    canonical,
    json_rows,
    require_known_encoding,
    split_table,
)

_QUESTION = ("question", "problem", "task_question")
_ANSWER = ("answer", "final answer", "ground_truth", "gold")
_ID = ("task_id", "id")
_READ = {*_QUESTION, *_ANSWER, *_ID, "answer_type", "canary", "image", "file_name"}
LONGEST_QUESTION, MOST_QUESTIONS = 200_000, 1_000_000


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
        if number == MOST_QUESTIONS:
            raise UsageError(f"{path} may hold at most {MOST_QUESTIONS:,} questions. Split it.")
        where = f"{path}, {place}"
        fields = {str(key).strip().lower(): value for key, value in row.items()}
        text, gold, name = (_first(fields, names, where) for names in (_QUESTION, _ANSWER, _ID))
        if not number and not fields.keys() & _ANSWER and (unread := fields.keys() - _READ - {""}):
            notify(
                f"Note: {path} has no `answer`, so nothing is scored. These columns are not read: "
                f"{', '.join(sorted(unread))}."
            )
        canary = _first(fields, ("canary",), where)
        if may_be_encrypted and canary and not re.search(r"\s", text):
            text, gold = (_decrypted(each, canary, where) for each in (text, gold))
        if not text:
            raise UsageError(f"{where}: needs a `question`. Fill it in, or remove the row.")
        if len(text) > LONGEST_QUESTION:
            raise UsageError(
                f"{where}: a question may have at most {LONGEST_QUESTION} characters. Shorten it."
            )
        # The id becomes a folder's name.
        name = re.sub(r"[^\w.-]|^\.", "_", canonical(name))[:60] or str(number)
        if name in found:
            raise UsageError(f"{where}: the id {name} is used twice. Give each question its own.")
        has_attachment = bool(fields.get("image") or fields.get("file_name"))
        kind = _first(fields, ("answer_type",), where)
        found[name] = Question(name, text, gold or None, kind, canary, has_attachment)
    if not found:
        raise UsageError(f"{path} holds no question.")
    return list(found.values())


def _first(fields: Mapping[str, Any], names: tuple[str, ...], where: str) -> str:
    name = next((name for name in names if name in fields), "")
    value = fields.get(name)
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if isinstance(value, float) and value.is_integer():  # Whole numbers in a column with gaps.
        value = int(value)
    if isinstance(value, dict | list):
        raise UsageError(
            f"{where}: `{name}` must be text or a number. A list could mean all its items or any "
            "one, so write that out."
        )
    return "" if value is None else well_formed(str(value).strip())


def _decrypted(text: str, canary: str, where: str) -> str:
    key = cycle(hashlib.sha256(canary.encode()).digest())
    try:
        encrypted = base64.b64decode(text, validate=True)
        return bytes(a ^ b for a, b in zip(encrypted, key, strict=False)).decode()
    except ValueError:
        raise UsageError(
            f"{where}: the text does not decrypt with its canary, the column that holds its key. "
            "Download the file again."
        ) from None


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
    text, is_guessed = decode_file(path)
    require_known_encoding(path, text, is_guessed)
    is_json = path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith("{")
    return json_rows(path, text) if is_json else _table_rows(path, text)


def _parquet_rows(path: Path) -> Rows:
    import pyarrow.parquet as parquet

    try:
        table = parquet.ParquetFile(path)
        columns = [name for name in table.schema_arrow.names if name.lower() in _READ]
        batches = table.iter_batches(64, columns=columns)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (ValueError, OSError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def _table_rows(path: Path, text: str) -> Rows:
    for column in _QUESTION:
        try:
            _, header, rows = split_table(text, column, strict=True)
            break
        except NoHeader:
            continue
        except InvalidTable as invalid:
            raise UsageError(f"{path}: {invalid}.") from None
    else:
        raise UsageError(f"{path} needs a header line with a column named `question`.")
    if twice := [name for name in header if name in _READ and header.count(name) > 1]:
        raise UsageError(f"{path}: the column '{twice[0]}' appears twice.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}, line {line} has {counted(len(cells), 'cell')}, the header {len(header)}. "
                "Put quotes around a cell that holds a separator."
            )
        yield f"line {line}", dict(zip(header, cells, strict=False))
