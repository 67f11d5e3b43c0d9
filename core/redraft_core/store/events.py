"""The steps of a case, as its record stores them."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from redraft_core.chat.messages import Message, Tool
from redraft_core.chat.replies import Reply
from redraft_core.store.outcomes import Effect, Feedback

Unused = Literal["truncated", "unchecked", "probe", "false_alarm"]
"""The server truncated the reply's prompt, or may have, or the reply only served to check that."""
Unfit = Literal["context_unknown", "not_as_written"]
"""An imported log lacks what the model saw before this reply, or the reply as the model made it."""


class _Event(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="event", tag=str.lower
):
    at: float = msgspec.field(default_factory=time.time)
    seconds: float = 0
    """What the step took on the case's clock."""
    round: int | None = None
    """In a tree, the round that it belongs to. Several rounds may be under way at once."""


class Window(Struct, frozen=True):
    """How an imported agent shortened its history before each reply. The brief stayed whole."""

    whole: int
    """How many of the latest replies it left whole, and as many of the messages between them."""
    characters: int
    """What it kept of each older message, before three dots."""

    def view(self, history: Sequence[Message]) -> list[Message]:
        seen, later = list(history), Counter[str]()
        for at in range(len(history) - 1, 0, -1):
            message = history[at]
            later[message.role] += 1
            if later[message.role] > self.whole and len(message.content) > self.characters:
                seen[at] = Message(message.role, f"{message.content[: self.characters]}...")
        return seen


class Opened(_Event, frozen=True):
    """A fresh context, or with `parent`, a round that continues that round's conversation."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    budget: int
    skill: str = ""
    """The end of the message at `skill_at`, which datasets leave out."""
    reasons: dict[int, str] = {}
    """By position, why datasets give or deny loss to the replies that an earlier case made."""
    start: Feedback | None = None
    """How the starting code measures, where the task knows. Only people are shown it."""
    parent: int | None = None
    """Then `messages` holds one message, which replaces the one that ended the parent."""
    lessons: tuple[str, ...] = ()
    """What the agent noted of the earlier rounds, after the first `earlier_lessons` of them."""
    window: Window | None = None
    """If set, the agent saw less than the record holds."""
    skill_at: int = 0
    request: str = ""
    """What a simulated user was told to ask for. Datasets check it against benchmarks."""
    earlier_lessons: int = 0
    """How many lessons the record holds already. To repeat them would make its size quadratic."""

    def without_skill(self) -> list[Message]:
        messages, at = list(self.messages), self.skill_at
        content = messages[at].content.removesuffix(self.skill)
        messages[at] = msgspec.structs.replace(messages[at], content=content)
        return messages


class Compacted(_Event, frozen=True):
    """A shorter context, in which the same attempt goes on."""

    messages: tuple[Message, ...]
    message: Message | None = None
    """The result of the call by which the agent asked for it."""


class Reviewed(_Event, frozen=True):
    """The next round begins with `messages`, or after an unreadable review with `message` added."""

    messages: tuple[Message, ...]
    message: Message | None = None


class Regraded(_Event, frozen=True):
    """The judge's replies before this no longer count."""

    grading: int


class Extended(_Event, frozen=True):
    budget: int
    message: Message | None = None
    """None if the agent knows of no rounds, and in a tree, where each branch is told as it opens.
    A tree's record begins with one."""


class Replied(_Event, frozen=True):
    role: str
    reply: Reply
    request: str | None = None
    """For roles other than the agent, the checksum by which the reply is replayed."""
    unused: Unused | None = None
    """If set, the reply is not part of the conversation, and only its cost counts."""
    unfit: Unfit | None = None


class Started(_Event, frozen=True):
    """A tool began to run. With no result after it, it was interrupted."""

    call_id: str


class Observed(_Event, frozen=True):
    message: Message
    malformed: bool = False
    """The message tells the agent that its last reply could not be acted on."""
    forces: bool = False
    """The message demands an answer."""
    effect: Effect | None = None
    interrupted: bool = False
    """The message stands for a result that was lost when Redraft stopped."""


class Scored(_Event, frozen=True):
    """The end of a round. `message` is what the agent was shown."""

    candidate: str | None
    feedback: Feedback
    message: Message
    pointed_back_to: int | None = None
    """After a plateau, the best round, which `message` tells the agent to go back to."""
    searches: int = 0
    """Since the case began."""
    by_plain_reply: bool = False
    """The task has no `submit`, so a reply without a tool call was the right way to end."""


class Ended(_Event, frozen=True):
    """The end of the case, or with `round`, of that branch alone."""

    reason: str
    message: Message | None = None


class Failed(_Event, frozen=True):
    party: str
    detail: str


Event = (
    (Opened | Compacted | Reviewed | Extended)
    | (Replied | Started | Observed | Scored)
    | (Ended | Failed | Regraded)
)

ROUNDS_SPENT = "rounds_spent"
"""The only ending that a larger budget reopens."""
OVERFLOW = "context_overflow"
