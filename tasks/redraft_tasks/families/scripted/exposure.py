"""Whether a scripted task shows the agent what it should hide."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from redraft_core.base.files import checksum_files, read_text
from redraft_core.base.rows import canonical
from redraft_core.sandbox.base import MIB
from redraft_tasks.families.scripted.folder import (
    DATA,
    DESCRIPTION,
    PRIVATE,
    WORKSPACE,
    ScriptedFolder,
)

LARGEST_TEXT, SHORTEST_TEXT, FEWEST_ANSWERS = 32 * MIB, 60, 20


def find_exposure(task: ScriptedFolder, references: list[Path]) -> str | None:
    secrets = [file for file in (*references, *task.files(PRIVATE)) if file.stat().st_size]
    target = task.spec.training_table.target if task.spec.training_table else None
    copies = {checksum_files([file]): file for file in secrets}
    texts = {file: text for file in secrets if len(text := _bare(_text(file))) >= SHORTEST_TEXT}
    answers = {
        cells: file
        for file in task.files(PRIVATE)
        for name, cells in _columns(_text(file))
        if name in (target, "") and len(cells) >= FEWEST_ANSWERS and len(set(cells)) > 1
    }
    for shown in (task.path / DESCRIPTION, *task.files(WORKSPACE, DATA)):
        bare = _bare(text := _text(shown))
        quoted = (file for file, secret in texts.items() if secret in bare)
        if secret := copies.get(checksum_files([shown])) or next(quoted, None):
            return f"The agent sees {shown}, which holds a copy of {secret}."
        for name, cells in _columns(text) if answers else ():
            if cells in answers:
                return f"The column {name!r} of {shown} holds the answers in {answers[cells]}."
    return None


def _text(file: Path) -> str:
    """None of a binary file: to seek each of thousands of masks in each image would take days."""
    text = read_text(file) if file.stat().st_size <= LARGEST_TEXT else ""
    return "" if "\0" in text else text


def _bare(text: str) -> str:
    return "".join(text.split())


def _columns(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each column of a CSV file below its name. A plain list has no name."""
    with suppress(csv.Error, ValueError):
        columns = list(zip(*filter(None, csv.reader(text.splitlines())), strict=True))
        for name, *cells in columns:
            yield name.strip(), tuple(map(canonical, cells))
        if len(columns) == 1:
            yield "", tuple(map(canonical, columns[0]))
