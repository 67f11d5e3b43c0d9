"""Chats from trajectories or other data, with a reason for each assistant message's weight."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from redraft_core.chat.messages import Message
from redraft_core.store.dataset import EMPTY_REASONING_WEIGHT, read_rows
from redraft_core.store.events import Window
from redraft_core.store.record import replay
from redraft_core.store.trajectory import Trajectory
from redraft_synth.dataset.scrubbing import Scrubber
from redraft_synth.dataset.selection import Entry, teacher_of
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.dataset.solutions import solution_alone
from redraft_synth.dataset.steps import steps_of
from redraft_synth.dataset.weights import (
    SHARED,
    WITH_LOSS,
    judge_steps,
    judge_verified_turns,
    unfit_replies,
)


class RowOrigin(Struct, frozen=True):
    task: str
    source: str
    seed: int = 0
    teacher: str = ""
    stand_in: str = ""
    track: str = ""
    imported: str | UnsetType = UNSET
    """The format of its log. All rows of a dataset have the key or none, as `datasets` needs."""


def kind_of_reason(reason: str) -> str:
    """A reviewer's own words follow a colon."""
    return reason.partition(":")[0]


@dataclass
class Chat:
    messages: list[Message]
    tools: list[dict[str, Any]]
    reasons: dict[int, str]
    """By the position of each assistant message."""
    origin: RowOrigin
    is_of_a_tree: bool = False
    """Other chats may hold its turns too."""
    window: Window | None = None
    """If set, the model saw less than `messages`, and `as_seen` gives what it did see."""
    counts: Counter[str] = field(default_factory=Counter)
    """What cleaning and reviewing found, for the card."""

    @property
    def supervised(self) -> list[int]:
        return [at for at, reason in self.reasons.items() if kind_of_reason(reason) in WITH_LOSS]

    def clean(self, scrubber: Scrubber, settings: DatasetSettings) -> "Chat":
        scrubber.secrets = scrubber.paths = 0
        self.tools = scrubber.value(self.tools)
        for at, message in enumerate(self.messages):
            secrets = scrubber.secrets
            self.messages[at] = scrubber.message(message)
            if at not in self.reasons or self.reasons[at] in ("malformed", "failed_attempt"):
                continue
            if scrubber.secrets > secrets:
                self.reasons[at] = "held_a_secret"
            elif settings.missing_reasoning == "drop" and not message.reasoning:
                self.reasons[at] = "no_reasoning"
        self.counts.update(secrets=scrubber.secrets, host_paths=scrubber.paths)
        return self

    def as_seen(self) -> list["Chat"]:
        """Chats in which each turn with loss follows exactly its prompt, and has loss once."""
        if not (window := self.window):
            return [self]
        waiting = {
            at: [*window.view(self.messages[:at]), self.messages[at]] for at in self.supervised
        }
        without_loss, chats = self.reasons | dict.fromkeys(waiting, SHARED), []
        while waiting:
            seen = waiting[max(waiting)]
            own = {at: self.reasons[at] for at, each in waiting.items() if seen[: at + 1] == each}
            reasons = {at: why for at, why in (without_loss | own).items() if at < len(seen)}
            chats.append(Chat(seen, self.tools, reasons, self.origin))
            waiting = {at: each for at, each in waiting.items() if at not in own}
        return chats[::-1] or [replace(self, window=None)]

    def row(self, end: int, settings: DatasetSettings) -> dict[str, Any]:
        messages, supervised = [m.to_training() for m in self.messages[:end]], self.supervised
        reasons = {at: reason for at, reason in self.reasons.items() if at < end}
        for at in reasons:
            messages[at]["weight"] = int(at in supervised)
        return {
            "messages": messages,
            "tools": self.tools,
            "reasons": list(reasons.values()),
            EMPTY_REASONING_WEIGHT: int(settings.missing_reasoning == "keep"),
            "origin": self.origin,
        }


def chats_of(entry: Entry, settings: DatasetSettings) -> Iterator[Chat]:
    """One for each context, which is what the model saw. Only a tree's share turns."""
    trajectory = replay(entry.case.folder)[0]
    if settings.train_on == "solutions":
        messages = solution_alone(trajectory)
        assert messages
        yield _chat(entry, trajectory, messages, repeat("solution"))
        return
    if not entry.paths:
        yield from _chats_of_chain(entry, trajectory, settings)
    for path in entry.paths:
        own, chain = entry.with_start_of(trajectory).along(trajectory, path.rounds[-1])
        yield from _chats_of_chain(own, chain, settings)


def _chats_of_chain(
    entry: Entry, trajectory: Trajectory, settings: DatasetSettings
) -> Iterator[Chat]:
    reasons: Iterator[str]
    if settings.train_on != "progress":
        reasons = repeat("every_turn")
    elif not entry.rules.has_round_scores:
        reasons = repeat("final_score_only")
    elif entry.rules.is_judged_by_rounds:
        progress = entry.progress(trajectory, settings)
        reasons = iter(judge_steps(trajectory, steps_of(trajectory), progress, settings))
    else:
        reasons = judge_verified_turns(trajectory)
    for context in trajectory.contexts:
        yield _chat(entry, trajectory, [turn.message for turn in context], reasons)


def _chat(
    entry: Entry, trajectory: Trajectory, messages: list[Message], reasons: Iterator[str]
) -> Chat:
    """Takes one of the `reasons` for each reply."""
    task = entry.case.task
    teacher, stand_in = teacher_of(entry.run), entry.run.origin.stand_in or ""
    imported = entry.run.imported
    facts = task.id, task.source, entry.case.seed, teacher, stand_in, task.track
    origin = RowOrigin(*facts, imported.format if imported else UNSET)
    tools = [tool.to_openai() for tool in trajectory.tools]
    if (opened := trajectory.opened).skill:
        messages[opened.skill_at] = opened.without_skill()[opened.skill_at]
    own = {at: next(reasons) for at, each in enumerate(messages) if each.role == "assistant"}
    if imported and imported.is_foreign:
        unfit = unfit_replies(trajectory)
        own = {at: unfit.get(id(messages[at]), reason) for at, reason in own.items()}
    return Chat(messages, tools, own, origin, bool(entry.paths), trajectory.opened.window)


def chats_in(path: Path) -> Iterator[Chat | str]:
    """From a file in OpenAI's or ShareGPT's form. For a row that is left out, the reason."""
    for number, row in enumerate(read_rows(path), 1):
        replies = [at for at, message in enumerate(row.messages) if message.role == "assistant"]
        reasons = dict.fromkeys(replies, "masked_in_source")
        reasons |= dict.fromkeys(row.supervised, "mixed_in")
        origin = RowOrigin(str(number), path.name)
        yield row.left_out or Chat(row.messages, row.tools, reasons, origin)
