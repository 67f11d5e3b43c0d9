"""Asks a model whether a response matches the reference, and reads its verdict strictly."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from redraft_core.base.errors import Failure
from redraft_core.base.prompts import Prompts, fill
from redraft_core.chat.messages import Message, json_objects
from redraft_core.chat.replies import Ask, ContextOverflow, Request
from redraft_core.chat.roles import JUDGE

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
ATTEMPTS = 3
T = TypeVar("T")
_FOUND, _EXTRA = "correctness details", "excessive answers"
_VERDICT_LINE = re.compile(
    r"(?:^|[.)] )[^\w\n>.)]*+correct[\"'*_` \t]*+:"
    r"[\"'*_`\s]*+(yes|no|true|false)\b(?![ \t]*+(?:or\b|/))",
    re.IGNORECASE | re.MULTILINE,
)
_VERDICT_COLON = re.compile(r"(correct(?:ness[ _]details)?[\"'*_` ]*+):", re.IGNORECASE)
_MARKUP = re.compile(r"</?(?:question|reference|response)>|\\(?=u00[0-9a-f]{2})", re.IGNORECASE)


def sanitised(response: str) -> str:
    """On one line, and with nothing that would read as a verdict if the judge quoted it."""
    return _VERDICT_COLON.sub(r"\1 -", " ".join(_MARKUP.sub(" ", response).split()))


async def judged(
    ask: Ask, prompt: str, read: Callable[[str], T | None], response: str, **facts: str
) -> tuple[T, str]:
    """The verdict, and the judge's raw reply."""
    request = Request([Message("user", fill(prompt, response=sanitised(response), **facts))])
    for _ in range(ATTEMPTS):
        try:
            reply = await ask(JUDGE, request)
        except ContextOverflow:
            raise Failure(JUDGE, "the question and answer do not fit its context") from None
        except Failure as failure:
            raise Failure(JUDGE, failure.detail) from None
        if not reply.cut_off and (verdict := read(reply.message.content)) is not None:
            return verdict, reply.message.content
    raise Failure(JUDGE, f"no readable verdict in {ATTEMPTS} replies")


def read_correct(reply: str) -> bool | None:
    """None unless the reply gives one verdict."""
    words = [word.lower() for word in _VERDICT_LINE.findall(reply)]
    words += [str(found["correct"]).lower() for found in json_objects(reply) if "correct" in found]
    words.append(reply.strip(" \n.*").lower())  # The whole reply may be one word.
    meanings = {"yes": True, "true": True, "correct": True, "no": False, "false": False}
    verdicts = {(meanings | {"incorrect": False}).get(word) for word in words} - {None}
    return verdicts.pop() if len(verdicts) == 1 else None


def read_set(reply: str) -> dict[str, float] | None:
    """Precision, recall and F1, from the items found, missed and added."""
    objects = [_lowered(found) for found in json_objects(reply)]
    objects = [_lowered(found.get("answer correctness", found)) for found in objects]
    verdicts = [found for found in objects if _FOUND in found]
    if not verdicts or any(each != verdicts[0] for each in verdicts):
        return None
    items, extra = verdicts[0][_FOUND], verdicts[0].get(_EXTRA)
    if not (items and isinstance(items, dict) and isinstance(extra, list)):
        return None
    found = [{"true": True, "false": False}.get(str(flag).lower()) for flag in items.values()]
    if None in found:
        return None
    hits = found.count(True)
    return {
        "precision": hits / (hits + len(extra)) if hits else 0.0,
        "recall": hits / len(items),
        "f1": 2 * hits / (hits + len(extra) + len(items)),
    }


def _lowered(found: Any) -> dict[str, Any]:
    items = found.items() if isinstance(found, dict) else ()
    return {key.lower().replace("_", " "): value for key, value in items}
