"""Finds the cause of a crash in a server's log."""

import re
from collections import deque
from pathlib import Path

SEARCHED_LINES, SHOWN_ERRORS, LAST_LINES, LONGEST_LINE = 5000, 6, 8, 1000
START_MARK = "== Redraft starts the server at"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# vLLM's process, then its logger: "(EngineCore pid=7) ERROR 12-25 18:43:32 [core.py:9] ".
_PREFIX = re.compile(r"(\([^()]* pid=\d+\) )*((?P<level>[A-Z]+) [\d-]+ [\d:]+ \[[^]]*\] ?)?")
_ERROR = re.compile(r"[\w.]*(Error|Exception)(: |$)|[\w ]+: error: |Fatal Python error|[\d.]+ E ")


def last_lines(log: Path, count: int) -> list[str]:
    """Of the latest start."""
    kept: deque[str] = deque(maxlen=count)
    with log.open(errors="replace") as lines:
        for line in filter(str.strip, lines):
            if line.startswith(START_MARK):
                kept.clear()
            else:
                kept.append(line)
    return [_COLOUR.sub("", line).rstrip()[:LONGEST_LINE] for line in kept]


def explain_crash(log: Path) -> str:
    """In vLLM the cause comes first, and each process above it then adds an error of its own."""
    lines = last_lines(log, SEARCHED_LINES)
    bare = [_without_prefix(line) for line in lines]
    errors = list(
        dict.fromkeys(_with_details(bare, n) for n, line in enumerate(bare) if _ERROR.match(line))
    )
    if len(errors) > SHOWN_ERRORS:
        errors[SHOWN_ERRORS // 2 : -SHOWN_ERRORS // 2] = ["..."]
    found = ["Its errors, the earliest first:", *errors] if errors else []
    return "\n".join([*found, "Its last words:", *lines[-LAST_LINES:], f"Its log is {log}."])


def _without_prefix(line: str) -> str:
    prefix = _PREFIX.match(line)
    assert prefix
    return "" if prefix["level"] in ("DEBUG", "INFO", "WARNING") else line[prefix.end() :]


def _with_details(lines: list[str], position: int) -> str:
    """pydantic says what is wrong on the lines below its error."""
    is_a_heading = "validation error" in lines[position]
    return "\n".join(lines[position : position + (3 if is_a_heading else 1)]).rstrip()
