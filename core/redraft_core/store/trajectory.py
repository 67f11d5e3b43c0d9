"""The state of a case, as replaying its events gives it."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field

import msgspec

from redraft_core.chat.messages import Message, Tool, ToolCall
from redraft_core.chat.prompt_size import PromptSize
from redraft_core.chat.replies import Reply
from redraft_core.chat.roles import AGENT, JUDGE, REVIEWER, USER
from redraft_core.store.events import (
    OVERFLOW,
    Compacted,
    Ended,
    Event,
    Extended,
    Failed,
    Observed,
    Opened,
    Regraded,
    Replied,
    Reviewed,
    Scored,
    Started,
)
from redraft_core.store.outcomes import Action, Feedback

TRUNCATED, CUT_OFF = "truncated_prompts_", "cut_off_replies_"
"""What the names of these counters begin with. The role follows."""
_Grading = tuple[list[tuple[int, Replied]], dict[str, list[Reply]]]
"""The judge's calls under one grading, and the `side_replies` that go with them."""


def select(rounds: Sequence[Scored]) -> int | None:
    """The number of the round whose feedback ranks highest."""
    return highest(ended.feedback.rank for ended in rounds)


def highest(ranks: Iterable[float | None]) -> int | None:
    """Counted from 1. The earliest wins a tie."""
    valid = {number: rank for number, rank in enumerate(ranks, 1) if rank is not None}
    return max(valid, key=valid.__getitem__, default=None)


@dataclass
class Turn:
    message: Message
    round_number: int
    cut_off: bool = False
    malformed: bool = False
    action: Action | None = None
    """For a tool's result, if the task records effects."""


@dataclass
class Branch:
    """One round of a tree."""

    parent: int | None
    draft: int
    """The first round of its line."""
    own: "Trajectory"
    """Its own turns alone. Its clock began at the case's."""
    events: list[Event] = field(default_factory=list)
    """Without their `round`, so that they replay as part of a chain."""


@dataclass
class Trajectory:
    """All that is known of a case. The loop, datasets and reports read the same one."""

    budget: int = 0
    opened: Opened = field(default_factory=lambda: Opened((), (), 0))
    """The latest fresh start."""
    actions: list[Action] = field(default_factory=list)
    """The tool calls since that start."""
    contexts: list[list[Turn]] = field(default_factory=list)
    """Each turn once. In a tree they lack what a round inherits, which `path` has."""
    branches: dict[int, Branch] = field(default_factory=dict)
    """By round, if the case is a tree."""
    rounds: list[Scored] = field(default_factory=list)
    selections: list[int | None] = field(default_factory=list)
    """What `select` gives after each round."""
    lessons: list[str] = field(default_factory=list)
    """What the agent noted of each round. The brief ends with the latest ones."""
    round_ends: list[float] = field(default_factory=list)
    """The case's clock at the end of each round."""
    calls: list[tuple[int, Replied]] = field(default_factory=list)
    """Every model call, with the number of its round."""
    ending: str | None = None
    seconds: float = 0
    counted_calls: int = 0
    """The agent's and the reviewer's calls, which `max_calls` limits."""
    counters: Counter[str] = field(default_factory=Counter)
    grading: int = 0
    other_gradings: dict[int, _Grading] = field(default_factory=dict)

    last_reply: Turn = field(default_factory=lambda: Turn(Message("assistant"), 0))
    opening_tokens: int = 0
    context_tokens: int = 0
    rounds_in_context: int = 0
    calls_in_round: int = 0
    malformed_in_a_row: int = 0
    unanswered: deque[ToolCall] = field(default_factory=deque)
    tool_started: bool = False
    is_forced: bool = False
    awaits_strategy: bool = False
    """A round has ended, and no new context has been opened for the next."""
    side_replies: dict[str, list[Reply]] = field(default_factory=dict)
    """What other roles have answered during the step that is under way."""
    failed_since_reply: list[Failed] = field(default_factory=list)
    prompt_size: PromptSize = field(default_factory=PromptSize)
    false_alarms: int = 0
    first_round: int = 1

    @property
    def tools(self) -> tuple[Tool, ...]:
        return self.opened.tools

    @property
    def messages(self) -> list[Message]:
        return [turn.message for turn in self.contexts[-1]]

    @property
    def round_number(self) -> int:
        return self.first_round + len(self.rounds)

    @property
    def selected(self) -> int | None:
        return self.selections[-1] if self.selections else None

    @property
    def last_words(self) -> str:
        """The latest reply, if it is whole and is text alone."""
        reply = self.last_reply
        return "" if reply.cut_off or reply.message.tool_calls else reply.message.content.strip()

    def plateau(self, newest: Feedback, patience: int) -> int | None:
        """The best round, if `newest` completes another `patience` rounds that do not beat it."""
        best = self._selected_after(newest)
        if not patience or best is None or best == self.round_number or newest.stop:
            return None
        return None if (self.round_number - best) % patience else best

    def measured(self) -> dict[int, Scored]:
        """By number: `rounds`, and any that wait to join them until an earlier branch has ended."""
        later = {n: each.own.rounds[0] for n, each in self.branches.items() if each.own.rounds}
        return dict(enumerate(self.rounds, 1)) | later

    def lineage(self, number: int | None) -> list[int]:
        """In a tree, the rounds from a draft to this one."""
        line = []
        while number:
            line.append(number)
            number = self.branches[number].parent
        return line[::-1]

    def path(self, number: int | None) -> "Trajectory":
        """That line as the chain which the agent saw, with its rounds numbered from 1."""
        return Trajectory().continued(
            e for n in self.lineage(number) for e in self.branches[n].events
        )

    def continued(self, events: Iterable[Event]) -> "Trajectory":
        """This chain after further events. It stays as it is, and shares its earlier contexts."""
        chain = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | deque | PromptSize | Turn):
                setattr(chain, name, copy(value))
        chain.side_replies = {key: [*said] for key, said in self.side_replies.items()}
        if self.contexts:
            chain.contexts[-1] = [
                chain.last_reply if turn is self.last_reply else Turn(**vars(turn))
                for turn in self.contexts[-1]
            ]
        for event in events:
            chain.apply(event)
        return chain

    def apply(self, event: Event) -> None:
        if event.round:
            self._apply_to_branch(event.round, msgspec.structs.replace(event, round=None))
            return
        # A failed case's rounds are graded before it ends, which is not the agent's time.
        is_grading = isinstance(event, Replied) and event.role == JUDGE and self.rounds
        if self.ending is None and not (is_grading or isinstance(event, Failed)):
            self.seconds += event.seconds
        match event:  # The commonest events come first, for speed.
            case Replied():
                self._count(event)
            case Started():
                self.tool_started = True
            case Observed():
                if event.forces:
                    self.counters["forced_answers"] += 1
                    self.is_forced = True
                if event.interrupted:
                    self.counters["interrupted_calls"] += 1
                if event.malformed:
                    self._mark_last_reply_malformed()
                self._observe(event)
            case Opened(parent=int()):
                self.budget = event.budget
                self._replace_closing(event.messages[0])
            case Opened():
                self.budget, self.opened, self.rounds_in_context = event.budget, event, 0
                self.actions, self.lessons[event.earlier_lessons :] = [], event.lessons
                self._open(event.messages)
                self.awaits_strategy = False
            case Compacted():
                self.counters["compactions"] += 1
                if event.message:
                    self._add(event.message)
                self._open(event.messages)
            case Reviewed():
                self.counters["unreadable_reviews" if event.message else "reviews"] += 1
                self.awaits_strategy = False
                if event.message:
                    self._add(event.message)
                else:
                    self._open(event.messages)
            case Extended():
                self.budget, self.ending = event.budget, None
                if event.message:
                    self._add(event.message)
            case Scored():
                is_prose = self.contexts[-1][-1] is self.last_reply and not self.unanswered
                lacks_an_action = event.candidate is None or self.tools
                if is_prose and lacks_an_action and not event.by_plain_reply:
                    self._mark_last_reply_malformed()
                self._add(event.message)
                self._add_round(event)
                self.rounds_in_context += 1
                self.calls_in_round = self.malformed_in_a_row = 0
                self.is_forced, self.awaits_strategy = False, True
                if event.pointed_back_to:
                    self.counters["plateau_hints"] += 1
            case Ended():
                self.ending = event.reason
                if event.message:
                    self._add(event.message)
            case Failed():
                self.failed_since_reply.append(event)
                self.tool_started = False
                if event.party in (JUDGE, USER):  # Or a resume would replay the bad reply.
                    self.side_replies = {}
                for number, branch in self.branches.items():
                    if number >= self.round_number:
                        branch.events.append(event)
            case Regraded():
                self._switch_grading(event.grading)

    def _apply_to_branch(self, number: int, event: Event) -> None:
        if isinstance(event, Opened) and number not in self.branches:
            if event.parent is not None and not 0 < event.parent < min(number, self.round_number):
                raise ValueError("a round continues one that has not ended")
            own = Trajectory(counters=self.counters, seconds=self.seconds, first_round=number)
            draft = self.branches[event.parent].draft if event.parent else number
            self.branches[number] = Branch(event.parent, draft, own)
            self.opened = self.opened if event.parent else event
        if not (branch := self.branches.get(number)):
            raise ValueError(f"round {number} was never opened")
        own = branch.own
        known, counted = len(own.contexts), own.counted_calls
        branch.events.append(event)
        own.apply(event)
        self.contexts += own.contexts[known:]
        self.counted_calls += own.counted_calls - counted
        if isinstance(event, Scored):  # Branches work side by side, and are measured in turn.
            self.seconds += event.seconds
            while (first := self.branches.get(self.round_number)) and first.own.rounds:
                self._add_round(first.own.rounds[0])
                self.awaits_strategy = True
            return
        self.seconds = max(self.seconds, own.seconds)
        if isinstance(event, Replied):
            self.calls.append((number, event))
        elif isinstance(event, Ended) and event.reason == OVERFLOW:
            self.counters["overflowed_branches"] += 1

    def _add_round(self, ended: Scored) -> None:
        self.selections.append(self._selected_after(ended.feedback))
        self.rounds.append(ended)
        self.round_ends.append(self.seconds)

    def _selected_after(self, newest: Feedback) -> int | None:
        best = self.selected and self.rounds[self.selected - 1].feedback.rank
        is_better = newest.rank is not None and (best is None or newest.rank > best)
        return len(self.rounds) + 1 if is_better else self.selected

    def _replace_closing(self, message: Message) -> None:
        if not self.rounds:  # A branch's own turns begin here.
            self.contexts.append([Turn(message, self.round_number)])
            return
        closing = self.rounds[-1].message
        next(t for t in reversed(self.contexts[-1]) if t.message is closing).message = message

    def _switch_grading(self, grading: int) -> None:
        """A run goes back to its standing grading if it is resumed while a regrade is pending."""
        verdicts, replies = self.other_gradings.pop(grading, ([], {}))
        if grading != self.grading:
            own = [(number, call) for number, call in self.calls if call.role == JUDGE]
            self.other_gradings[self.grading] = own, self.side_replies
        self.calls = [each for each in self.calls if each[1].role != JUDGE] + verdicts
        self.grading, self.side_replies = grading, replies

    def _open(self, messages: Sequence[Message]) -> None:
        self.contexts.append([])
        self.context_tokens, self.prompt_size = 0, PromptSize()
        for message in messages:
            self.unanswered.extend(message.tool_calls)
            self._add(message)
        self.opening_tokens = self.context_tokens

    def _observe(self, event: Observed) -> None:
        call = self.unanswered[0] if event.effect else None
        self._add(event.message)
        if call and event.effect:
            self.actions.append(Action(call.name, call.parsed() or {}, event.effect))
            self.contexts[-1][-1].action = self.actions[-1]

    def _count(self, event: Replied) -> None:
        self.calls.append((self.round_number, event))
        if event.unused:
            self._count_unused(event)
            return
        self.failed_since_reply.clear()
        self.counted_calls += event.role in (AGENT, REVIEWER)
        if event.request:
            if event.reply.cut_off:
                self.counters[CUT_OFF + event.role] += 1
            self.side_replies.setdefault(event.request, []).append(event.reply)
            return
        if self.calls_in_round and not self.last_reply.malformed:
            self.malformed_in_a_row = 0
        self.calls_in_round += 1
        self.prompt_size.count(event.reply)
        self._add(event.reply.message, event.reply.cut_off)
        self.last_reply = self.contexts[-1][-1]
        self.unanswered.extend(event.reply.message.tool_calls)
        if usage := event.reply.usage:
            self.context_tokens = usage.prompt + usage.completion

    def _count_unused(self, event: Replied) -> None:
        if event.unused == "false_alarm":
            self.false_alarms += 1
            if not event.request:
                self.prompt_size.least = 0
        elif event.unused == "truncated":
            self.counters[TRUNCATED + event.role] += 1
            if not event.request and (usage := event.reply.usage):
                # A compaction then aims at what is known to fit.
                self.context_tokens = max(usage.prompt, self.prompt_size.counted or 0)

    def _add(self, message: Message, cut_off: bool = False) -> None:
        self.contexts[-1].append(Turn(message, self.round_number, cut_off))
        self.context_tokens += message.guess_tokens()
        self.prompt_size.add(message)
        self.tool_started, self.side_replies = False, {}
        if message.role == "tool":
            self.unanswered.popleft()

    def _mark_last_reply_malformed(self) -> None:
        reply = self.last_reply
        self.malformed_in_a_row += not reply.malformed
        reply.malformed = True
