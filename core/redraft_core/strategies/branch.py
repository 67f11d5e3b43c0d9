"""One round of a tree. The loop plays it as the next round of the chain that leads to it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any

from msgspec import structs

from redraft_core.base import clock
from redraft_core.chat.messages import Message, ToolCall, shorten
from redraft_core.loop import prompts
from redraft_core.loop.loop import Loop
from redraft_core.store.events import Opened
from redraft_core.store.outcomes import Effect
from redraft_core.store.record import Branch
from redraft_core.strategies.prompts import PROMPTS

SIBLINGS_SHOWN, LONGEST_PART, LONGEST_COMPARED = 4, 600, 50_000


@dataclass(eq=False, kw_only=True)
class BranchLoop(Loop):
    depth: int
    commands: asyncio.Lock
    """Shared by the case's branches, which so need no more of the machine than a chain does."""
    has_handed_in: asyncio.Event = field(default_factory=asyncio.Event)
    may_be_measured: asyncio.Event = field(default_factory=asyncio.Event)

    async def open(self, parent: int | None, siblings: Sequence[Branch]) -> None:
        state, budget = self.state, self.settings.budget
        self.record.clock.start(self.settings.seconds - state.seconds)
        if not parent:
            self.record.append(await self.fresh_context())
            return
        closing, left = state.rounds[-1].message, budget - len(state.rounds)
        text = closing.content.rpartition("Rounds left: ")[0]
        if siblings:
            tries = [_describe(each, state.rounds[-1].candidate) for each in siblings]
            text += f"\n{PROMPTS('tried', tries=tries[-SIBLINGS_SHOWN:])}\n"
        if budget > state.budget:
            text += prompts.PROMPTS("extended", rounds=budget, left=left)
        else:
            text += prompts.PROMPTS("notes", notes="", left=left)
        message = structs.replace(closing, content=text + self._time_left())
        start = self.episode.start_feedback()
        self.record.append(Opened((message,), state.tools, budget, start=start, parent=parent))

    async def run(self) -> None:
        state = self.state
        self.record.clock.start(self.settings.seconds - state.seconds)
        try:
            while len(state.rounds) < self.depth or state.unanswered:
                # Rounds are numbered as they open, so one that cannot go on still counts.
                await (self._end_round(None) if state.ending else self._step())
        finally:
            self.has_handed_in.set()

    async def _use_tool(
        self, call: ToolCall, arguments: dict[str, Any]
    ) -> str | tuple[str, Effect]:
        if self.task.rules.tools_can_repeat:  # Such tools only read.
            return await super()._use_tool(call, arguments)
        async with self.commands:
            return await super()._use_tool(call, arguments)

    async def _end_round(
        self, candidate: str | None, call_id: str | None = None, otherwise: str | None = None
    ) -> None:
        self.has_handed_in.set()
        with clock.stopped():
            await self.may_be_measured.wait()
        await super()._end_round(candidate, call_id, otherwise)


def _describe(sibling: Branch, before: str | None) -> tuple[str, ...]:
    """What the agent said of it, how it differs from the parent's candidate, and its feedback."""
    ended = sibling.own.rounds[0]
    messages: list[Message] = [turn.message for turns in sibling.own.contexts for turn in turns]
    said = (m.content.partition("```")[0].strip() for m in messages[::-1] if m.role == "assistant")
    old, new = ((text or "")[:LONGEST_COMPARED].splitlines() for text in (before, ended.candidate))
    lines = list(unified_diff(old, new, n=0, lineterm=""))[2:] if ended.candidate else []
    change = "\n".join(line for line in lines if not line.startswith("@@"))
    if ended.candidate == before:
        change = PROMPTS("unchanged")
    parts = next(filter(None, said), ""), change, ended.feedback.text
    return tuple(shorten(part, LONGEST_PART) for part in parts)
