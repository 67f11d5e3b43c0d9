"""Corrupts what a tool has returned."""

import json
import random
import re
from pathlib import Path
from typing import Any

from redraft_core.settings.yaml_files import read_yaml
from redraft_tasks.json_text import json_or_none

WORDINGS: dict[str, list[str]] = read_yaml(Path(__file__).with_name("wordings.yaml"))
_NUMBER = re.compile(r"(?<![\w.\\-])\d{1,15}(?![\w-])")


def corrupt(family: str, text: str, rng: random.Random) -> tuple[str, str]:
    """The family that was applied, which may be a fallback, and the text. JSON stays JSON."""
    value = json_or_none(text)
    if family == "wrong" and (numbers := list(_NUMBER.finditer(text))):
        number = rng.choice(numbers)
        false = int(number[0]) + rng.randint(1, max(3, int(number[0]) // 2))
        return family, f"{text[: number.start()]}{false}{text[number.end() :]}"
    if family in ("wrong", "incomplete") and text.strip():
        if _drop_part(value, rng):
            return "incomplete", json.dumps(value, ensure_ascii=False)
        return "incomplete", text[: len(text) // 2]
    family = "misleading" if family == "misleading" else "padded"
    added = rng.choice(WORDINGS[family])
    if isinstance(value, dict) and "notice" not in value:
        return family, json.dumps(value | {"notice": added}, ensure_ascii=False)
    return family, f"{text}\n{added}"


def _drop_part(value: Any, rng: random.Random) -> bool:
    """Delete one field or item, from within any envelope such as {"data": ...}. False if none."""
    if not isinstance(value, dict | list) or not value:
        return False
    if isinstance(value, list):
        del value[rng.randrange(len(value))]
        return True
    inner = [part for part in value.values() if isinstance(part, dict | list) and part]
    if inner:
        return _drop_part(rng.choice(inner), rng)
    del value[rng.choice(list(value))]
    return True
