"""Reflexion where a round is a whole conversation that passes or fails, as on ALFWorld."""

from itertools import takewhile
from pathlib import Path

from msgspec import structs

from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import Message, shorten
from redraft_core.loop.contexts import transcript
from redraft_core.loop.loop import Loop
from redraft_core.store.events import Opened
from redraft_core.strategies.reflexion import ask_for_a_lesson, with_lesson

PROMPTS = Prompts(Path(__file__).with_suffix(".yaml"))
CRITIQUES_SHOWN = 3


class Critique:
    """The agent is never told its budget, so an extended case goes as a longer one would have."""

    starts_afresh = True

    async def next(self, loop: Loop) -> Opened:
        state = loop.state
        told, *history = takewhile(lambda m: m is not state.rounds[-1].message, state.messages)

        def prompt(length: int) -> str:
            system, work = shorten(told.content, length // 2), transcript(history, length)
            return PROMPTS("critique", system=system, tools=state.tools, work=work)

        lessons = *state.lessons, await ask_for_a_lesson(loop, prompt)
        await loop.episode.reset()
        fresh = await loop.fresh_context()
        # In the system message, or a simulated user would take the notes for words of its own.
        system, *rest = fresh.messages
        notes = PROMPTS("notes", notes=[*filter(None, lessons)][-CRITIQUES_SHOWN:])
        messages = Message("system", f"{system.content}\n\n{notes}"), *rest
        return with_lesson(structs.replace(fresh, messages=messages), lessons)
