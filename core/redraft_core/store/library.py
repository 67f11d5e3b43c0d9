"""A library of mined skills: Agent-Reflex's JSONL form, one environment a line, with evidence."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from redraft_core.base.errors import UsageError
from redraft_core.base.files import FORMAT, check_format, write_whole
from redraft_core.store.dataset import json_lines


class Evidence(Struct, frozen=True, kw_only=True):
    """Success in points, on tasks that the skill was not mined from."""

    skill: str
    bad_pattern: str
    kept: bool
    gain: float
    interval: tuple[float, float]
    with_skill: float
    without_skill: float
    policies: dict[str, str]
    """The model of each policy."""
    noise: dict[str, Any]
    """The noise settings of the trials."""
    mined_from: list[str]
    measured_on: list[str]
    episodes: int
    """How many ran with the skill. As many ran without it."""
    failed: int = 0
    """Pairs of episodes that the figures leave out. `helps` holds however they would have ended."""
    verdict: Literal["helps", "unclear", "harms"] | None = None
    """By the side of 0 that the interval lies on. Without it, only a skill that helps was kept."""


class SkillCard(Struct, frozen=True, kw_only=True):
    env_id: str
    env_name: str = ""
    environment_description: str = ""
    tools: list[dict[str, Any]] = []
    bad_patterns: list[str] = []
    skills: list[str]
    format: int = FORMAT
    analyzer: str | None = None
    """The model that wrote the skills."""
    stand_in: str | None = None
    evidence: list[Evidence] = []
    """For every skill that was tried, including the dropped ones."""
    unproven: list[str] = []
    """Those of `skills` that were not shown to help: their gain was unclear, or not measured."""
    why_empty: str | None = None
    """Why there is no skill, and what to do."""
    decontamination: dict[str, str] = {}
    """For each tool benchmark, what of it the tasks and skills were checked against."""


class Library:
    def __init__(self, path: Path) -> None:
        self.cards: dict[str, SkillCard] = {}
        if not path.is_file():
            raise UsageError(f"There is no skill library {path}. `redraft synth skills` makes one.")
        for place, raw in json_lines(path):
            try:
                card = msgspec.convert(raw, SkillCard)
            except msgspec.ValidationError as error:
                raise UsageError(f"{place} is not a line of a skill library: {error}.") from None
            check_format(card.format, path)
            if self.cards.setdefault(card.env_id, card) != card:
                raise UsageError(
                    f"{place}: an earlier line is also for {card.env_id}. Keep one line for each "
                    "environment."
                )
        if not self.cards:
            raise UsageError(f"The skill library {path} is empty.")

    def card(self, environment: str, name: str | None = None) -> SkillCard | None:
        """By id, or else by a class name that only one line has."""
        named = [card for card in self.cards.values() if card.env_name == name]
        return self.cards.get(environment) or (named[0] if len(named) == 1 else None)


def write_library(path: Path, cards: Iterable[SkillCard]) -> None:
    write_whole(path, msgspec.json.Encoder().encode_lines(list(cards)))
