"""Follows one case's record as it grows, and keeps only what the view shows."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec import structs

from redraft_core.chat.messages import ToolCall
from redraft_core.chat.roles import AGENT, JUDGE
from redraft_core.store import events
from redraft_core.store.outcomes import Feedback
from redraft_core.store.record import EVENTS
from redraft_core.store.run import RESULT, Case, Result
from redraft_core.store.spent import Spent, total, usage_of
from redraft_core.store.trajectory import highest

STEPS_KEPT, LONGEST_TEXT = 5, 300
_decoder = msgspec.json.Decoder(events.Event)


class Step(NamedTuple):
    """A call, the agent's words, or with neither, the end of the round."""

    round_number: int
    call: ToolCall | None = None
    words: str = ""


@dataclass
class Work:
    """How far a round has come."""

    seconds: float
    unanswered: deque[ToolCall] = field(default_factory=deque)
    has_replied: bool = False
    """The last step was the agent's reply."""


class FollowedCase:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.result: Result | None = None
        self.result_at = 0.0
        self.start: Feedback | None = None
        self.rounds: list[Feedback] = []
        self.steps = deque[Step](maxlen=STEPS_KEPT)
        self.under_way: dict[int, Work] = {}
        """By round in a tree, and otherwise under 0."""
        self.parents: dict[int, int | None] = {}
        """By round, in a tree."""
        self._measured: dict[int, Feedback] = {}
        """Rounds that wait for an earlier branch to end."""
        self.tools: set[str] = set()
        self.last: events.Event | None = None
        self.failure: events.Failed | None = None
        """Until the agent goes on."""
        self.has_ended = self.is_damaged = False
        self._counted, self._uncounted = Spent(), list[Spent]()
        self._offset, self._searches, self._seconds = 0, 0, 0.0
        self._record, self._result = case.folder / EVENTS, case.folder / RESULT

    @property
    def is_done(self) -> bool:
        return self.result is not None and self.result.status == "done"

    @property
    def best(self) -> int | None:
        """The round that the selector would pick."""
        return highest(each.rank for each in self.rounds)

    def spent(self, at_once: int) -> Spent:
        """With the judge's tokens. Searches are known at the end of each round."""
        if self.is_done:
            return self._counted
        return Spent(self._counted.usage, self._searches, self._seconds, self._seconds / at_once)

    def update(self, keeps_history: bool) -> None:
        """Without `keeps_history`, a case that is done needs only its result."""
        if self.is_done:
            return
        with suppress(OSError):
            if (written := self._result.stat().st_mtime) != self.result_at:
                self.result, self.result_at = self.case.result(), written
        if keeps_history or not self.is_done:
            self._read_on()
        if self.result and self.is_done:
            self._counted = total([*self.result.spent, Spent(self.result.judging.usage)])
            if not keeps_history:
                self.steps.clear()
                self.last, self.rounds = None, []

    def _read_on(self) -> None:
        with suppress(OSError), self._record.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # It is being written, or a resume will drop it.
                    break
                try:
                    self._apply(_decoder.decode(line))
                except (ValueError, RecursionError):
                    self.is_damaged = True  # A network's disk may yet mend it.
                    break
                self._offset, self.is_damaged = self._offset + len(line), False
        if self._uncounted:
            self._counted, self._uncounted = total([self._counted, *self._uncounted]), []

    def _apply(self, event: events.Event) -> None:
        self.last, number = event, event.round or len(self.rounds) + 1
        if isinstance(event, events.Failed):
            self.failure = event
            return
        if isinstance(event, events.Replied):
            self._uncounted.append(Spent({event.role: usage_of(event.reply)}))
            if event.role == JUDGE:
                return
        self.failure = None
        self._keep_time(event)
        if number <= len(self.rounds) or number in self._measured:  # A call came too late.
            return
        work = self.under_way.setdefault(event.round or 0, Work(self._seconds))
        work.has_replied = False
        match event:
            case events.Replied(role=role, request=None, unused=None) if role == AGENT:
                message = event.reply.message
                work.unanswered, work.has_replied = deque(message.tool_calls), True
                if words := message.content.partition("```")[0].strip()[:LONGEST_TEXT]:
                    self.steps.append(Step(number, words=words))
            case events.Opened():
                self.start, self.tools = event.start, {tool.name for tool in event.tools}
                work.unanswered.clear()
                if event.round:
                    self.parents[number] = event.parent
                    self.under_way.pop(0, None)
            case events.Observed() | events.Compacted() if event.message and work.unanswered:
                self.steps.append(Step(number, work.unanswered.popleft()))
            case events.Scored(feedback=feedback):
                if work.unanswered:
                    work.unanswered.popleft()
                if event.round:
                    del self.under_way[number]
                self._measured[number] = structs.replace(feedback, text=_gist(feedback))
                while len(self.rounds) + 1 in self._measured:
                    self.rounds.append(self._measured.pop(len(self.rounds) + 1))
                    self.steps.append(Step(len(self.rounds)))
                self._searches = event.searches
            case events.Ended(round=None) | events.Extended():
                self.has_ended = isinstance(event, events.Ended)
                work.unanswered.clear()

    def _keep_time(self, event: events.Event) -> None:
        """Branches work side by side, and are measured in turn."""
        work = self.under_way.get(event.round) if event.round else None
        if work and not isinstance(event, events.Scored):
            work.seconds += event.seconds
            self._seconds = max(self._seconds, work.seconds)
        else:
            self._seconds += event.seconds


def _gist(feedback: Feedback) -> str:
    """Why a candidate is not valid. `error` will not do, since it has lost its numbers."""
    if feedback.rank is not None:
        return ""
    first, *rest = feedback.text.strip().splitlines() or [""]
    errors = [line for line in rest if "error" in line.lower()]
    return (errors[-1] if errors else first.removesuffix(" Log:").removesuffix(" Output:"))[
        :LONGEST_TEXT
    ]
