"""What the agent is told of a folder. A model without tools is shown the files themselves."""

import re
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from redraft_core.base.console import notify
from redraft_core.base.files import unix_lines
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.measuring import Measurer
from redraft_tasks.families.repository.prompts import PROMPTS
from redraft_tasks.families.repository.replies import LONG_FILE_LINES
from redraft_tasks.families.repository.stored import Start, noise_of

OWN = ".redraft"
"""The folder in a workspace where the starting files and earlier candidates are shown."""
SHOWN_BYTES, SHOWN_OF_THE_MEASURE, LISTED = 100_000, 8000, 60


class ShownFile(NamedTuple):
    name: str
    fence: str
    text: str
    may_change: bool


def brief_of(measurer: Measurer, start: Start, editable: list[str]) -> str:
    resources, snapshot = measurer.resources, measurer.snapshot
    has_tools = resources.settings.actions == "tools"
    inner = [name for name in snapshot.read_only if not name.startswith("/")]
    facts: dict[str, Any] = {"editable": kinds.some_of(editable, LISTED), "own": OWN}
    if not has_tools:
        files = _files_to_show(measurer, editable)
        unshown = set(editable) - {file.name for file in files}
        if unshown_code := list(filter(kinds.is_code, unshown)):
            notify(
                f"Warning: without tools, the model is not shown {kinds.some_of(unshown_code)}. "
                f"It sees {SHOWN_BYTES:,} bytes of files, so choose them with --edit."
            )
        long = (f.name for f in files if f.may_change and f.text.count("\n") > LONG_FILE_LINES)
        facts = {"files": files, "long_file": next(long, None)}
        facts["unshown"] = kinds.some_of(unshown, LISTED)
    return PROMPTS(
        "brief",
        spec=measurer.spec,
        settings=resources.settings,
        has_tools=has_tools,
        start=start.value,
        noise=noise_of(start.values),
        seconds=measurer.time_limit(start),
        cores=resources.cores,
        memory=resources.memory_gib,
        read_only=kinds.some_of(inner),
        **facts,
    )


def _files_to_show(measurer: Measurer, editable: list[str]) -> list[ShownFile]:
    """The measure, and then as much as fits, beginning with the code that the measure mentions."""
    named = [name for name in measurer.snapshot.measure if name in measurer.files]
    measure = [name for name in named if kinds.is_code(name) and name not in editable]
    files = [f for n in measure if (f := _read(measurer, n, SHOWN_OF_THE_MEASURE, False))]
    words = set(re.findall(r"\w+", " ".join(file.text for file in files)))
    room = SHOWN_BYTES

    def order(name: str) -> tuple[bool, bool, int]:
        is_mentioned = PurePosixPath(name).stem in words
        return not is_mentioned, not kinds.is_code(name), measurer.listing[name].st_size

    for name in sorted(sorted(editable), key=order):
        is_wanted = measurer.spec.edit or not kinds.is_documentation(name)
        if is_wanted and (file := _read(measurer, name, room, True)):
            files.append(file)
            room -= len(file.text) + len(name) + 10
    return files


def _read(measurer: Measurer, name: str, most: int, may_change: bool) -> ShownFile | None:
    path = measurer.original / name
    if measurer.listing[name].st_size > most or path.is_symlink():
        return None
    text = unix_lines(path.read_bytes().decode(errors="replace")).removesuffix("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return None if "\0" in text else ShownFile(name, fence, text, may_change)
