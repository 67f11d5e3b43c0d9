"""Fits the transient families' weights to a log of real tool returns."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from redraft_core.console import say
from redraft_core.dataset import json_lines
from redraft_core.errors import UsageError
from redraft_core.faults import TRANSIENT, fault_weights

_SIGNS = {
    "timeout": r"time[ds]?[ _-]?out|deadline|\b(504|408)\b",
    "rate_limit": r"rate[ _-]?limit|too many requests|throttl|quota|\b429\b",
    "auth_permission": r"permission|unauthori[sz]ed|forbidden|credential|access denied|\b40[13]\b",
    "not_found": r"not[ _-]?found|no such|does not exist|\b404\b",
    "invalid_input": r"invalid|validation|bad request|malformed|\b(400|422)\b",
    "server_unavailable": r"unavailable|maintenance|overloaded|bad gateway|\b50[23]\b",
    "connection": r"connection|\bdns\b|network|unreachable|econn",
}
_ERROR_TEXT = re.compile(
    r"\s*(\w*(error|exception)\b|traceback|failed\b|(http )?[45]\d\d [a-z])", re.I
)
_PAYLOADS = ("content", "result", "output", "response", "text")
_REPORTS = ("error", "errors", "exception", "message", "status", "status_code", "code", *_PAYLOADS)


def is_failure(value: Any) -> bool:
    if isinstance(value, str):
        if value.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                return is_failure(json.loads(value))
        return bool(_ERROR_TEXT.match(value))
    if not isinstance(value, dict):
        return False
    return (
        any(value.get(key) for key in ("error", "errors", "exception", "isError", "is_error"))
        or any(value.get(key) is False for key in ("ok", "success"))
        or any(
            re.fullmatch(r"error|failed|failure|[45]\d\d", str(value.get(key)).lower())
            for key in ("status", "status_code")
        )
        or any(is_failure(value.get(key)) for key in _PAYLOADS)
    )


def family_of(failure: Any) -> str:
    """The first match in the paper's order. Arguments and timings beside the error are not read."""
    parts = [failure.get(key) for key in _REPORTS] if isinstance(failure, dict) else [failure]
    text = str(parts).lower()
    return next((name for name, sign in _SIGNS.items() if re.search(sign, text)), TRANSIENT[-1])


def _returns(path: Path) -> Iterator[Any]:
    """A line is one return, or a chat with tool messages."""
    for _, line in json_lines(path):
        is_chat = isinstance(line, dict) and isinstance(line.get("messages"), list)
        for each in line["messages"] if is_chat else [line]:
            if not isinstance(each, dict) or each.get("role", "tool") == "tool":
                yield each


@cache
def _counted(path: Path) -> Counter[str]:
    if not path.is_file():
        raise UsageError(f"--fault-logs: there is no file {path}.")
    counts, total = Counter[str](), 0
    for returned in _returns(path):
        total += 1
        if is_failure(returned):
            counts[family_of(returned)] += 1
    if not counts:
        raise UsageError(f"None of the {total} returns in {path} is an error, so nothing fits.")
    shares = ", ".join(f"{name} {n / counts.total():.0%}" for name, n in counts.most_common())
    say(f"Of {total} returns in {path}, {counts.total() / total:.1%} are errors: {shares}.")
    return counts


def fitted(faults: Sequence[str], path: Path) -> tuple[str, ...]:
    """The transient families keep their joint weight, and share it as the log's errors do."""
    weights, counts = fault_weights(faults), _counted(path.absolute())
    if not (joint := sum(weights.get(family, 0) for family in TRANSIENT)):
        raise UsageError("--fault-logs fits the transient families, and --faults names none.")
    weights |= {family: joint * counts[family] / counts.total() for family in TRANSIENT}
    return tuple(f"{family}={weight:.6g}" for family, weight in weights.items() if weight)
