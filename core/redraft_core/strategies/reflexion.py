"""Reflexion (arXiv 2303.11366): fresh attempts that carry over only the agent's own lessons."""

from collections.abc import Callable, Sequence
from copy import copy

from msgspec import structs

from redraft_core.chat.messages import Message, shorten
from redraft_core.chat.roles import AGENT
from redraft_core.loop.contexts import SHORTEST_TEXT, ask_about, transcript
from redraft_core.loop.loop import Loop
from redraft_core.store.events import Opened
from redraft_core.strategies.prompts import PROMPTS

LESSONS_SHOWN = 8
"""The latest ones. That of the best round is shown too."""
LONGEST_LESSON, LONGEST_FEEDBACK = 1500, 300


class Reflexion:
    starts_afresh = True

    async def next(self, loop: Loop) -> Opened:
        state = loop.state
        lessons, best = [*state.lessons, await _lesson(loop)], state.selected
        latest = range(1, len(lessons) + 1)[-LESSONS_SHOWN:]
        attempts = [
            (n, shorten(state.rounds[n - 1].feedback.text, LONGEST_FEEDBACK), lessons[n - 1])
            for n in sorted({*latest, *filter(None, [best])})
        ]
        notes = PROMPTS("lessons", attempts=attempts, best=best, left=state.budget - len(lessons))
        await loop.episode.reset()
        later = copy(loop)
        later.settings = loop.settings.model_copy(update={"baseline_first": False})
        fresh = await later.fresh_context()
        *before, brief = fresh.messages
        messages = *before, Message("user", f"{brief.content}\n\n{notes}")
        return with_lesson(structs.replace(fresh, messages=messages), lessons)


def with_lesson(opened: Opened, lessons: Sequence[str]) -> Opened:
    """Only the last of `lessons` is new to the record."""
    return structs.replace(opened, lessons=(lessons[-1],), earlier_lessons=len(lessons) - 1)


async def _lesson(loop: Loop) -> str:
    _, brief, *history = loop.state.messages

    def prompt(length: int) -> str:
        work = transcript(history, length)
        return PROMPTS("reflect", brief=shorten(brief.content, length), work=work)

    return await ask_for_a_lesson(loop, prompt)


async def ask_for_a_lesson(loop: Loop, prompt: Callable[[int], str]) -> str:
    """`prompt` cuts the attempt to a length."""
    is_paid_for = bool(loop.state.side_replies)
    if loop.state.counted_calls + 1 == loop.settings.max_calls and not is_paid_for:
        return ""  # The last call is better spent on a candidate.
    length = 4 * sum(each.guess_tokens() + 10 for each in loop.state.messages)
    lesson = await ask_about(loop.ask, AGENT, prompt, max(length, SHORTEST_TEXT))
    return shorten(lesson, LONGEST_LESSON)
