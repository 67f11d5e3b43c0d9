"""One round of a tree. The loop plays it as the next round of the chain that leads to it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from redraft_core.base import clock
from redraft_core.chat.messages import ToolCall, shorten
from redraft_core.loop import prompts
from redraft_core.loop.loop import Loop
from redraft_core.store.events import Opened
from redraft_core.store.outcomes import Effect
from redraft_core.store.trajectory import Branch
from redraft_core.strategies.prompts import PROMPTS

SIBLINGS_SHOWN, LONGEST_PART = 4, 600


@dataclass(eq=False, kw_only=True)
class BranchLoop(Loop):
    depth: int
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
            tries = [self._describe(each) for each in siblings[-SIBLINGS_SHOWN:]]
            text += f"\n{PROMPTS('tried', tries=tries)}\n"
        if budget > state.budget:
            text += prompts.PROMPTS("extended", rounds=budget, left=left)
        else:
            text += prompts.PROMPTS("notes", notes="", left=left)
        message = structs.replace(closing, content=text + self._time_left())
        start = self.episode.start_feedback()
        self.record.append(Opened((message,), state.tools, budget, start=start, parent=parent))

    async def play(self, turn: Callable[[float], AbstractAsyncContextManager[None]]) -> None:
        """`turn` gives it the machine, for a command that may take so many seconds."""
        state, self._turn = self.state, turn
        self.record.clock.start(self.settings.seconds - state.seconds)
        try:
            while state.unanswered or not (len(state.rounds) == self.depth or state.ending):
                await self._step()
        finally:
            self.has_handed_in.set()
            await self.episode.close()

    async def end_without_a_candidate(self) -> None:
        await super()._end_round(None)

    async def _use_tool(
        self, call: ToolCall, arguments: dict[str, Any]
    ) -> str | tuple[str, Effect]:
        if self.task.rules.tools_can_repeat:  # Such tools only read.
            return await super()._use_tool(call, arguments)
        async with self._turn(self.episode.time_limit(call.name, arguments)):
            return await super()._use_tool(call, arguments)

    async def _end_round(
        self, candidate: str | None, call_id: str | None = None, otherwise: str | None = None
    ) -> None:
        self.has_handed_in.set()
        with clock.stopped():
            await self.may_be_measured.wait()
        await super()._end_round(candidate, call_id, otherwise)

    def _describe(self, sibling: Branch) -> tuple[str, ...]:
        """What the agent said of it, what it changed, and its feedback."""
        ended, before = sibling.own.rounds[0], self.state.rounds[-1].candidate
        messages = [turn.message for turns in sibling.own.contexts for turn in turns]
        said = [m.content.partition("```")[0].strip() for m in messages if m.role == "assistant"]
        change = "" if ended.candidate is None else PROMPTS("unchanged")
        if ended.candidate not in (None, before):
            change = self.episode.change(before, str(ended.candidate))
        parts = next(filter(None, reversed(said)), ""), change, ended.feedback.text
        return tuple(shorten(part, LONGEST_PART) for part in parts)
