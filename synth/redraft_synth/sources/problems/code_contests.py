"""Streams DeepMind's CodeContests, as Hugging Face lays it out or as its protobuf does."""

import gzip
import json
import math
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt
from pydantic.alias_generators import to_camel

from redraft_core.base.errors import UsageError
from redraft_core.base.files import checksum, well_formed
from redraft_core.sandbox.base import MIB
from redraft_core.settings.wording import explain
from redraft_synth.admission.drafts import Draft, Files
from redraft_synth.sources.problems.checkers import token_checker
from redraft_synth.sources.problems.judged import JudgedProblem, Test, example
from redraft_tasks.admission import malformed, unsupported

SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")
MAX_LINE_MIB = 512
TOLERANCE = math.nextafter(1e-5, 0)  # DeepMind's harness wants an error below 1e-5.
_CPP = ("2", "CPP")
_SITES = {"1": "CodeChef", "2": "Codeforces", "3": "HackerEarth", "4": "Code Jam"}
# The protobuf skips a number, and Hugging Face does not.
_HUB_SITES = _SITES | {"5": "AtCoder", "6": "Aizu"}
_PROTOBUF_SITES = _SITES | {"6": "AtCoder", "7": "Aizu"}

T = TypeVar("T")


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """Parquet and pandas write a null for what the protobuf leaves out."""
    return {name: value for name, value in fields.items() if value is not None}


def _records(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    value = _without_nulls(value)
    if not all(isinstance(column, list) for column in value.values()):
        raise ValueError("each of its columns must be a list")
    if len(set(map(len, value.values()))) > 1:
        raise ValueError("its columns differ in length")
    return [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)]


def _seconds(value: Any) -> Any:
    if not isinstance(value, dict):
        return value.removesuffix("s") if isinstance(value, str) else value
    try:
        return float(value.get("seconds") or 0) + float(value.get("nanos") or 0) / 1e9
    except (TypeError, ValueError, OverflowError):
        raise ValueError("seconds and nanos must be numbers") from None


_Records = Annotated[tuple[T, ...], BeforeValidator(_records)]


class _Fields(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        alias_generator=to_camel, validate_by_name=True, allow_inf_nan=False
    )


class _Test(_Fields):
    input: str
    output: str

    def encoded(self) -> Test:
        return self.input.encode(errors="replace"), self.output.encode(errors="replace")


class _Solution(_Fields):
    language: int | str | None = None
    solution: str


class _Row(_Fields):
    name: str = ""
    description: str
    public_tests: _Records[_Test] = ()
    private_tests: _Records[_Test] = ()
    generated_tests: _Records[_Test] = ()
    solutions: _Records[_Solution] = ()
    source: int | str = 0
    cf_tags: tuple[str, ...] = ()
    time_limit: Annotated[NonNegativeFloat, BeforeValidator(_seconds)] = 0
    memory_limit_bytes: NonNegativeInt = 0
    input_file: str = ""
    output_file: str = ""


def drafts(path: Path, max_tests: int) -> Iterator[Draft]:
    for number, (place, row) in enumerate(_rows(path)):
        if isinstance(row, dict) and isinstance(text := row.get("description"), str):
            # Names repeat between sites, and a row's place changes when the file is filtered.
            title = f"{str(row.get('name') or '')[:60]} {checksum(well_formed(text))[:6]}"
        elif number:
            title = f"{path.name} {place}"
        else:
            raise UsageError(
                f"{path}, {place}: not a CodeContests problem. Each line must be a JSON object in "
                "UTF-8, with `description`, `public_tests`, `private_tests` and `solutions`."
            )
        yield Draft(title, partial(_files, f"{path}, {place}", row, max_tests))


def _files(place: str, values: Any, max_tests: int) -> Files:
    if not isinstance(values, dict):
        raise malformed(f"{place}: not a whole JSON object in UTF-8.")
    try:
        row = _Row.model_validate(_without_nulls(values))
    except pydantic.ValidationError as error:
        raise malformed(f"{place}: {explain(error)}") from None
    if row.input_file or row.output_file:
        raise unsupported("It reads or writes named files, not the standard streams.")
    if "interactive" in row.cf_tags:
        raise unsupported("It is interactive, and CodeContests has no interactors.")
    is_shown = _shown_in(row.description)
    # The description can have examples that are not among the public tests.
    samples = [*row.public_tests, *filter(is_shown, row.private_tests + row.generated_tests)]
    unshown = (test.encoded() for test in row.public_tests if not is_shown(test))
    sites = _HUB_SITES if isinstance(values.get("solutions"), dict) else _PROTOBUF_SITES
    site = sites.get(str(row.source), row.source or "an unknown site")
    return JudgedProblem(
        description=well_formed(row.description),
        examples=[example(Input=question, Output=answer) for question, answer in unshown],
        samples=[test.encoded() for test in samples],
        groups=[[t.encoded for t in group] for group in (row.private_tests, row.generated_tests)],
        checker=token_checker(absolute=TOLERANCE, exact_integers=True),
        accepted=[
            well_formed(s.solution) for s in row.solutions if str(s.language).upper() in _CPP
        ],
        seconds=row.time_limit,
        memory_mib=(row.memory_limit_bytes + MIB - 1) // MIB,
        credit=well_formed(
            f"Problem: {row.name}; Source: {site}, through DeepMind's CodeContests; "
            "Licence: CC BY 4.0, and the site's own terms"
        ),
    ).files(max_tests)


def _shown_in(description: str) -> Callable[[_Test], bool]:
    def squeezed(text: str) -> str:
        return f" {' '.join(text.lower().replace(':', ' ').split())} "

    whole = squeezed(description)
    return lambda test: (
        len(test.input) < len(description)
        and squeezed(f"input {test.input} output {test.output}") in whole
    )


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic == b"PAR1":
                yield from _parquet_rows(path)
            else:
                lines = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
                yield from _json_rows(path, lines.readline)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        if isinstance(error, OSError) and error.strerror:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        raise UsageError(f"{path} is damaged: {error}. Fetch it again.") from None


def _json_rows(path: Path, read_line: Callable[[int], bytes]) -> Iterator[tuple[str, Any]]:
    most = MAX_LINE_MIB * 2**20
    for number, line in enumerate(iter(partial(read_line, most), b""), 1):
        if len(line) == most:
            raise UsageError(
                f"{path}, line {number} passes {MAX_LINE_MIB} MiB. Put one problem on each line."
            )
        if not line.isspace():
            try:
                row = json.loads(line.decode("utf-8-sig"))
            except (ValueError, RecursionError):
                row = None
            yield f"line {number}", row


def _parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    from pyarrow import ArrowException, parquet

    try:
        table = parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        for group in map(table.metadata.row_group, range(table.num_row_groups)):
            if group.total_byte_size > max(1, group.num_rows) * MAX_LINE_MIB * 2**20:
                raise UsageError(f"{path} has rows of over {MAX_LINE_MIB} MiB. Leave them out.")
        columns = [name for name in table.schema_arrow.names if name in _Row.model_fields]
        rows = (r for batch in table.iter_batches(4, columns=columns) for r in batch.to_pylist())
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except ArrowException as error:
        raise ValueError(error) from None
