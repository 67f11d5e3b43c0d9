"""An agent's answer, and the review of the round that gave it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from redraft_core.base.files import well_formed
from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import json_objects

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
_NUMBER = r"[0-9]{1,9}(?:[.,][0-9]{1,17})?|\.[0-9]{1,17}"
_CONFIDENCE = re.compile(rf"(-?)({_NUMBER})\s*(?:(%|percent)|(?:/|out of)\s*([1-9][0-9]{{0,3}}))?")


class Answer(msgspec.Struct):
    answer: str
    confidence: float | None = None
    evidences: Any = ()

    @classmethod
    def read(cls, candidate: str) -> "Answer":
        return msgspec.json.decode(candidate, type=cls)

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def read_confidence(text: str) -> float | None:
    """From 0 to 100. With a decimal point, a number up to 1 is a fraction."""
    if not (match := _CONFIDENCE.search(text)) or match[1]:
        return None
    _, digits, percent, out_of = match.groups()
    value = float(digits.replace(",", "."))
    if out_of:
        value *= 100 / int(out_of)
    elif value <= 1 and not percent and not digits.isdigit():
        value *= 100
    return round(value, 6) if value <= 100 else None


@dataclass(frozen=True)
class TieredReviewer:
    question: str
    plausible_at: float
    max_tokens: int | None = None

    def prompt(self, candidate: str | None, transcript: str) -> str:
        confidence = Answer.read(candidate).confidence if candidate else None
        return PROMPTS(
            "review",
            is_plausible=confidence is not None and confidence >= self.plausible_at,
            question=self.question,
            candidate=candidate,
            transcript=transcript,
        )

    def notes(self, candidate: str | None, review: str) -> str | None:
        key = "trajectory_has_future_value"
        fields = next((found for found in json_objects(review) if key in found), {})
        has_value = str(fields.get(key)).lower()
        if has_value in ("0", "false"):
            return ""
        names = "information_to_keep", "problems_to_focus", "next_round_focus"
        if has_value not in ("1", "true") or not all(map(fields.get, names)):
            return None
        known, problems, focus = (_as_text(fields[name]) for name in names)
        return PROMPTS("handover", candidate=candidate, known=known, problems=problems, focus=focus)


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)
    return well_formed(text)
