"""Fits the weights of the transient fault families to a log of real tool results."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.base.rows import canonical
from redraft_core.store.dataset import json_lines
from redraft_tasks.json_text import json_or_none
from redraft_tasks.noise.faults import TRANSIENT, fault_weights

_STATUSES = {
    "timeout": "408|504",
    "rate_limit": "429",
    "auth_permission": "401|403",
    "not_found": "404|410",
    "invalid_input": "400|422",
    "server_unavailable": "502|503|529",
    "execution_failure": "500",
}
_WORDS = {
    "timeout": r"time[ds]?[ _-]?out|deadline",
    "rate_limit": r"rate[ _-]?limit|too many requests|throttl|quota",
    "auth_permission": r"permission|unauth|forbidden|credential|access[ _]?denied|api[ _]key|"
    r"\bauth(entication|orization)?[ _]?(fail|error|required)|(token|session) (has )?expired",
    "connection": r"connection|\bdns\b|network|unreachable|econn|enotfound|eai_again",
    "not_found": r"not[ _-]?found|no such|does not exist",
    "invalid_input": r"invalid|validation|bad request|malformed|missing.{0,30}(param|arg|field)",
    "server_unavailable": r"unavailable|maintenance|overloaded|bad gateway",
    "execution_failure": r"internal|unexpected",
}
_REASONS = "bad|unauth|forbidden|not |request t|too many|unproc|internal|service un|gateway"
_STATUS = re.compile(
    rf"\b(?:http|status|code)\W{{0,3}}([45]\d\d)\b|\b([45]\d\d):? (?:{_REASONS}|client|server e)"
)
_ERROR_TEXT = re.compile(
    r"\s*([\w.]*(error|exception)\b(?! rate| count)|traceback|failed\b|http [45]\d\d\b|"
    rf"[45]\d\d:? ({_REASONS})|(the )?(request |connection )?timed out|rate limit|"
    r"too many requests|(permission|access) denied|unauthorized|connection (refused|reset))",
    re.I,
)
_RESULT = "tool_result"
_PAYLOADS = ("content", "result", "output", "response", "text")
_ERRORS = ("error", "errors", "exception", "error_message", "error_type")
_CODES = ("status", "status_code", "statusCode", "code")
_FAILED = re.compile(r"error|failed|failure|timeout|timed[ _]out|[45]\d\d")


def is_failure(value: Any) -> bool:
    if isinstance(value, str):
        return is_failure(held) if (held := _object_in(value)) else bool(_ERROR_TEXT.match(value))
    if isinstance(value, list):  # Blocks of content.
        return any(isinstance(b, dict) and b.get("type") == "text" and is_failure(b) for b in value)
    if not isinstance(value, dict):
        return False
    return (
        any(value.get(key) for key in (*_ERRORS, "isError", "is_error"))
        or any(value.get(key) is False for key in ("ok", "success"))
        or any(_FAILED.fullmatch(canonical(str(value.get(key))).lower()) for key in _CODES[:-1])
        or any(is_failure(value.get(key)) for key in _PAYLOADS)
    )


def family_of(failure: Any) -> str | None:
    """The fault family, by HTTP status or else by the first keywords that match."""
    text = " ".join(_report(failure).lower().split())
    codes = (match[1] or match[2] for match in _STATUS.finditer(text))
    by_status = (name for code in codes for name, own in _STATUSES.items() if code in own)
    by_words = (name for name, words in _WORDS.items() if re.search(words, text))
    return next(by_status, None) or next(by_words, None)


def _object_in(text: str) -> Any:
    return json_or_none(text) if text.lstrip().startswith("{") else None


def _report(value: Any) -> str:
    """The text that describes an error, without any arguments or timings beside it."""
    if isinstance(value, list):
        return " ".join(map(_report, value))
    if isinstance(value, dict):
        keys = *_ERRORS, "type", "message", "detail", *_PAYLOADS
        codes = (f"status {value[key]}" for key in _CODES if key in value)
        return " ".join([*codes, *(_report(value[key]) for key in keys if key in value)])
    return _report(held) if isinstance(value, str) and (held := _object_in(value)) else str(value)


def _returns(path: Path) -> Iterator[Any]:
    """A line is one return, or a chat with tool messages."""
    for _, line in json_lines(path):
        is_chat = isinstance(line, dict) and isinstance(line.get("messages"), list)
        for each in line["messages"] if is_chat else [line]:
            if not isinstance(each, dict) or each.get("role", "tool") == "tool":
                yield each
            elif isinstance(blocks := each.get("content"), list):  # Anthropic's form.
                yield from (b for b in blocks if isinstance(b, dict) and b.get("type") == _RESULT)


@cache
def _counted(path: Path) -> tuple[Counter[str], int]:
    """The errors by family, and the number of returns."""
    if not path.is_file():
        raise UsageError(f"--fault-logs: there is no file {path}.")
    counts, total, unmatched = Counter[str](), 0, 0
    for returned in _returns(path):
        total += 1
        if is_failure(returned):
            family = family_of(returned)
            counts[family or TRANSIENT[-1]] += 1
            unmatched += family is None
    if not counts:
        raise UsageError(
            f"No return in {path} is an error, so no faults can be fitted to "
            "them. Give --fault-logs a log with failed calls."
        )
    shares = ", ".join(f"{name} {n / counts.total():.0%}" for name, n in counts.most_common())
    returns = counted(total, "return")
    notify(f"Of {returns} in {path}, {counts.total() / total:.1%} are errors: {shares}.")
    if unmatched:
        notify(f"Errors that match no family, and count as {TRANSIENT[-1]}: {unmatched}.")
    return counts, total


def error_rate(path: Path) -> float:
    counts, total = _counted(path.absolute())
    return counts.total() / total


def fit_weights(faults: Sequence[str], path: Path) -> tuple[str, ...]:
    """The transient families keep their joint weight, and share it as the log's errors do."""
    weights, (counts, _) = fault_weights(faults), _counted(path.absolute())
    if not (joint := sum(weights.get(family, 0) for family in TRANSIENT)):
        raise UsageError(
            "--fault-logs fits the transient families, and --faults names none. Add `transient` to "
            "--faults."
        )
    weights |= {family: joint * counts[family] / counts.total() for family in TRANSIENT}
    return tuple(f"{family}={weight:.6g}" for family, weight in weights.items() if weight)
