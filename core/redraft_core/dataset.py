"""The dataset folder: `train.jsonl`, `validation.jsonl` and a data card."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from redraft_core.errors import UsageError
from redraft_core.files import FORMAT, read_json
from redraft_core.messages import Message, from_openai

CARD = "dataset.json"
SPLITS = ("train", "validation")


class Card(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    inputs: str
    teachers: list[str]
    stand_in: str | None
    settings: dict[str, Any]
    trajectories: dict[str, int]
    rows: dict[str, int]
    turns: dict[str, int]
    training_sources: list[str]
    validation_sources: list[str]


@dataclass(frozen=True)
class Row:
    messages: list[Message]
    tools: list[dict[str, Any]]
    supervised: list[int]
    """The positions of the messages that carry loss."""
    place: str = "row"


def read_card(folder: Path) -> Card | None:
    return read_json(folder / CARD, Card) if (folder / CARD).exists() else None


def read_rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse_row(line, f"{path}, line {number}")
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse_row(line: str, place: str) -> Row:
    try:
        raw = msgspec.json.decode(line)
        messages = [from_openai(message) for message in raw["messages"]]
        tools = msgspec.convert(raw.get("tools") or [], list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{place}: {error}. Each line must be one JSON object.") from None
    except (KeyError, TypeError, AttributeError):
        raise UsageError(f"{place}: needs `messages` in OpenAI's chat form.") from None
    supervised = []
    for position, message in enumerate(messages):
        weight = raw["messages"][position].get("weight")
        if message.role not in ("system", "user", "assistant", "tool"):
            raise UsageError(f"{place}: the role {message.role!r} is unknown.")
        if weight not in (0, 1, None):
            raise UsageError(f"{place}: a weight must be 0 or 1, not {weight!r}.")
        if any(call.parsed() is None for call in message.tool_calls):
            raise UsageError(f"{place}: a tool call's arguments are not a JSON object.")
        if message.role == "assistant" and weight != 0:
            supervised.append(position)
    return Row(messages, tools, supervised, place)
