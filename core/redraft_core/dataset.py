"""The dataset folder: `train.jsonl`, `validation.jsonl` and a data card."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from redraft_core.chat_forms import in_openai_form
from redraft_core.errors import UsageError
from redraft_core.files import FORMAT, read_json, read_text
from redraft_core.messages import Message, from_openai
from redraft_core.nesting import decode_json

CARD = "dataset.json"
SPLITS = ("train", "validation")
EMPTY_REASONING_WEIGHT = "empty_reasoning_weight"
LONGEST_LINE_MIB = 256


class RunFacts(Struct, frozen=True, kw_only=True):
    teacher: str
    weights: str | None
    tracks: list[str]
    tasks: int
    admitted: int
    feedback_is_grade: int
    seeds: int
    rounds: int
    actions: str
    skills: bool
    noise: str
    data_checksum: str
    started: str
    code: str


class Mixed(Struct, frozen=True):
    name: str
    share: float
    offered: int
    rows: dict[str, int]
    """The fates of those that were taken."""


class Card(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    inputs: str
    teachers: list[str]
    stand_in: str | None
    settings: dict[str, Any]
    runs: list[RunFacts]
    trajectories: dict[str, int]
    rows: dict[str, int]
    turns: dict[str, int]
    estimated_tokens: int
    supervised_share: float
    reasoning_share: float
    grade_by_round: list[float]
    duplicate_rows: int
    secrets: int
    host_paths: int
    decontamination: dict[str, str]
    mix: list[Mixed]
    reviews: dict[str, int]
    training_sources: list[str]
    validation_sources: list[str]


@dataclass(frozen=True)
class Row:
    messages: list[Message]
    tools: list[dict[str, Any]]
    supervised: list[int]
    """The positions of the messages that carry loss."""
    place: str = "row"
    masks_empty_reasoning: bool = False
    doubts: Counter[str] = field(default_factory=Counter)
    """`empty_replies`, which get no loss, and `guessed_thoughts`, which lack an opening tag."""


def read_card(folder: Path) -> Card | None:
    return read_json(folder / CARD, Card) if (folder / CARD).exists() else None


def read_rows(path: Path) -> Iterator[Row]:
    return (parse_row(raw, place) for place, raw in json_lines(path))


def json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's value, or each item of one list, with its place. Lines are read as needed."""
    with path.open("rb") as peek:
        encoding = json.detect_encoding(peek.read(4))
    with path.open(encoding=encoding) as file:
        lines = iter(partial(file.readline, LONGEST_LINE_MIB * 2**20), "")
        try:
            for number, line in enumerate(lines, 1):
                place, line = f"{path}, line {number}", line.lstrip("\ufeff").strip()
                if number == 1 and line.startswith("["):
                    items = decode_json(read_text(path))
                    yield from ((f"{path}, item {n}", item) for n, item in enumerate(items, 1))
                    return
                if line:
                    yield place, decode_json(line)
        except UnicodeError:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except ValueError as error:
            raise UsageError(
                f"{place}: {error}. Each line must be one JSON object, "
                f"of at most {LONGEST_LINE_MIB} MiB."
            ) from None


def parse_row(raw: Any, place: str) -> Row:
    try:
        chat = in_openai_form(raw, place)
        messages = [from_openai(message) for message in chat["messages"]]
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise UsageError(
            f"{place}: needs `messages` with `role` and `content`, or `conversations` with "
            "`from` and `value`. Any `tools` must be a list of objects."
        ) from None
    supervised, doubts = [], Counter[str]()
    for position, (given, message) in enumerate(zip(chat["messages"], messages, strict=True)):
        if (weight := given.get("weight")) not in (0, 1, None):
            raise UsageError(f"{place}: a weight must be 0 or 1, not {weight!r}.")
        if any(call.parsed() is None for call in message.tool_calls):
            raise UsageError(f"{place}: a tool call's arguments are not a JSON object.")
        if message.role != "assistant" or weight == 0:
            continue
        if not (message.content.strip() or message.tool_calls):
            doubts["empty_replies"] += 1
            continue
        supervised.append(position)
        text = given["content"]
        if isinstance(text, str) and text != message.content and text.lstrip()[:7] != "<think>":
            doubts["guessed_thoughts"] += 1
    masks = raw.get(EMPTY_REASONING_WEIGHT) == 0
    return Row(messages, chat["tools"], supervised, place, masks, doubts)
