"""What a model server's errors and finish reasons mean. Each provider words them in its own way."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from redraft_core.base.errors import Rejected
from redraft_core.base.nesting import decode_json
from redraft_core.models.http import LONGEST_WAIT_SECONDS, Refusal


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


OVERFLOW = _any_of(
    r"context[ _]?(length|window|size|limit)",  # OpenAI, vLLM, llama.cpp, Ollama and most others
    r"maximum model length|max_model_len|max[_ ]seq(uence)?[_ ]len",  # vLLM and others
    r"maximum allowed (input )?length",  # SGLang
    r"model takes at most",  # transformers
    r"tokens \+ `?max_new_tokens`? must be|`?inputs`? must have less than",  # TGI, Together
    r"max(imum)? (prompt|input) (length|tokens)",  # xAI
    r"(prompt|input)[ _](is[ _])?too[ _]long",  # Anthropic, Bedrock, Ollama
    r"(input|prompt) token count.{0,40}exceeds",  # Gemini, Copilot
    r"input tokens exceed|too many (input )?tokens|tokens_limit_reached",  # Azure, Bedrock, Cohere
    r"reduce the length of the messages",  # Groq
    r"current length is \d+ while limit",  # Cerebras
    r"exceeded model token limit",  # Moonshot
    r"range of input length",  # Alibaba
    r"prompt exceeds max length|more than max tokens allowed",  # Z.ai
)
_EXCESS = _any_of("exceed|too.long|longer|greater|maximum|must be|at most")
_RATE_LIMIT = _any_of(
    r"rate.?limit|too many requests|throttl|please wait|per[ -]?(second|min|hour|day)|\bTP[MD]\b"
)
_DAILY_LIMIT = _any_of(r"per[ -]?day|daily")
_CREDIT = _any_of(
    r"insufficient[ _](\w+[ _])?(quota|credit|balance|funds)|balance is (insufficient|not enough)",
    r"(out of|no|all available|more|any) credits|credits? (limit|exhausted|depleted)",
    r"credits are depleted|exceeded_current_quota|arrearage|payment required",
    r"(spend|spending|key|billing|monthly|hard)[ _]limit|API usage limit",
    r"budget[ _](has been )?exceeded|exceeded.?budget|billing_not_active",
)
_KEY = _any_of(
    r"(invalid|incorrect|expired|revoked)[ _](x-)?api[ _-]?key|authentication_error",
    r"api[ _]?key[ _](is |has |was |been )*(not valid|invalid|expired|revoked|disabled|blocked)",
    r"(account|organization|project)\b.{0,40}\b(suspended|deactivated|disabled)",
)
_MODEL = _any_of(
    r"model_not_(found|available)|(unknown|invalid|no such)[ _]model\b|not a valid model",
    r"\bmodel:? (\S+ )?(is |was |has been )?(does not exist|not exist|not found|decommissioned)",
)
_CONTENT = _any_of(
    r"content[ _]?(filter|policy|management)|moderation|flagged|safety|guardrail|inappropriate",
    r"usage (polic|guidelines)|data_inspection",
)
_UNREADABLE = _any_of(
    "produced output that does not match|failed to parse input at pos|error parsing tool call"
)
_STREAM = _any_of(r"(?<![a-z])stream|include_usage")
_UNSUPPORTED = _any_of(r"n[o']t (support|implement|allow)|unsupported|cannot use")

_STATUS_OF_WORDS = (
    (_CREDIT, 402),
    (_KEY, 401),
    (_MODEL, 404),
    (_RATE_LIMIT, 429),
    (_any_of("unauthori[sz]ed|unauthenticated"), 401),
    (_any_of("permission|forbidden"), 403),
    (_any_of("server_error|overloaded|unavailable"), 500),
    (_CONTENT, 400),
    (_any_of("invalid_|bad_?request|validation|policy|image"), 400),
)
_FILTERED = _any_of(
    "content_filter|sensitive|safety|recitation|blocklist|prohibited|spii|guardrail|toxic|refusal"
)
_FULL = _any_of("context|model_length|error_limit")
_FAILED = _any_of("error|abort|cancel|fail|time.?out|insufficient|overload|unavailable|interrupt")
_USUAL_REASONS = None, "stop", "tool_calls", "length"
_ECHOES = "input", "failed_generation", "flagged_input"
"""Parts of an error that quote the request or the reply, and so may say anything."""


def raise_errors_in(*parts: Mapping[str, Any]) -> None:
    """An error inside a 200 is raised as the status that it stands for."""
    for part in parts:
        error = part if part.get("object") == "error" else part.get("error")
        if not error and (minimax := part.get("base_resp")) and minimax.get("status_code"):
            error = minimax
        if error and (not isinstance(error, dict) or any(error.values())):
            fields = error if isinstance(error, dict) else part
            named = [error, part.get("error_type")]  # TGI has the type beside the error.
            words = ": ".join(_strings(named))
            raise Refusal(_status(fields, words), words or str(error))


def raise_for_finish(reason: Any) -> None:
    """Raises unless the model itself, or its limit on tokens, ended the reply."""
    if reason in _USUAL_REASONS:
        return
    if _FILTERED.search(reason):
        raise Rejected("endpoint", "its content filter withheld the reply")
    if _FULL.search(reason):
        raise Refusal(400, f"the context window is full: {reason}")
    if _FAILED.search(reason):
        raise Refusal(500, f"the server gave up on the reply: {reason}")


def is_overflow(refusal: Refusal) -> bool:
    status, words = refusal.status or 0, _text_of(refusal)
    if not (status in (400, 413, 422) or (status >= 500 and _EXCESS.search(words))):
        return False
    return bool(OVERFLOW.search(words)) and not _RATE_LIMIT.search(words)


def affects_every_case(refusal: Refusal) -> bool | None:
    """Whether the key, its credit or the model is gone. None if the words do not tell."""
    status, words = refusal.status or 0, _text_of(refusal)
    if status in (401, 402) or refusal.is_about_credit:
        return True
    if not 400 <= status < 500 or _CONTENT.search(words):
        return False
    if status == 429 and _RATE_LIMIT.search(words) and not _DAILY_LIMIT.search(words):
        return False  # These often advertise a larger plan.
    if _CREDIT.search(words) or _KEY.search(words):
        return True
    if _MODEL.search(words):
        return True if status != 400 else None
    if status == 429:
        is_soon_over = refusal.wait is not None and refusal.wait <= LONGEST_WAIT_SECONDS
        return bool(_DAILY_LIMIT.search(words)) and not is_soon_over
    return None if status in (403, 404, 405, 410) else False


def is_unreadable_call(refusal: Refusal) -> bool:
    """llama.cpp and Ollama report a call that the model broke as their own failure."""
    return refusal.status == 500 and bool(_UNREADABLE.search(_text_of(refusal)))


def is_about_streaming(refusal: Refusal) -> bool:
    words = _text_of(refusal)
    is_about_a_field = refusal.status in (400, 422) or _UNSUPPORTED.search(words)
    return bool(refusal.status and is_about_a_field and _STREAM.search(words))


def _status(error: Mapping[str, Any], words: str) -> int:
    for name in ("code", "status", "status_code", "http_status_code"):
        if re.fullmatch(r"[45]\d\d", str(error.get(name))):
            return int(error[name])
    usual = 400 if OVERFLOW.search(words) else 500
    return next((status for pattern, status in _STATUS_OF_WORDS if pattern.search(words)), usual)


def _text_of(refusal: Refusal) -> str:
    with suppress(ValueError):
        return " ".join(_strings(decode_json(refusal.whole)))
    return refusal.whole


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([each for name, each in value.items() if name not in _ECHOES])
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)
