"""How a shorter context is made: by compaction, or from the agent's own notes."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from redraft_core.chat.messages import CHARACTERS_PER_TOKEN, Message, shorten
from redraft_core.chat.replies import Ask, ContextOverflow, Request
from redraft_core.chat.roles import SUMMARISER
from redraft_core.loop.prompts import PROMPTS
from redraft_core.loop.settings import LoopSettings
from redraft_core.store.events import Compacted
from redraft_core.store.trajectory import Trajectory

SHORTEST_TEXT, SHORTEST_PART = 2000, 200
RECENT_ROUNDS = 20


async def ask_about(
    ask: Ask, role: str, prompt: Callable[[int], str], length: int, max_tokens: int | None = None
) -> str:
    """Ask about a text that `prompt` cuts to a length, which is halved until it fits.

    A reply that was cut off counts as empty: it may be the start of the model's thinking.
    """
    while True:
        try:
            reply = await ask(role, Request([Message("user", prompt(length))], (), max_tokens))
            return "" if reply.cut_off else reply.message.content.strip()
        except ContextOverflow:
            if (length := length // 2) < SHORTEST_TEXT:
                return ""


def needs_compacting(state: Trajectory, settings: LoopSettings) -> bool:
    # A context that starts out long must still grow, or every call would be compacted.
    enough = max(settings.compact_at, 1.25 * state.opening_tokens)
    return state.context_tokens >= enough and can_be_compacted(state, settings)


def can_be_compacted(state: Trajectory, settings: LoopSettings) -> bool:
    return bool(settings.compact_at) and any(m.role == "assistant" for m in state.messages)


async def compact(
    state: Trajectory, settings: LoopSettings, ask: Ask, tells_of_rounds: bool, is_full: bool
) -> Compacted:
    rounds = state.rounds if tells_of_rounds else []
    _, brief, *history = state.messages
    room = min(settings.compact_at, state.context_tokens) * CHARACTERS_PER_TOKEN
    part = max(room // 8, SHORTEST_TEXT)
    to_read = 6 * part
    if is_full:  # The new context holds five parts, and must be shorter than what did not fit.
        part = min(part, max(sum(m.guess_tokens() for m in history) // 4, SHORTEST_PART))

    def prompt(length: int) -> str:
        task, work = shorten(brief.content, length // 4), transcript(history, length)
        return PROMPTS("summarise", brief=task, work=work)

    notes = await ask_about(ask, SUMMARISER, prompt, to_read)
    is_blind = settings.control == "blind"
    best = state.selected if rounds and not is_blind else None
    numbers = range(1, len(rounds) + 1)
    latest = next((n for n in reversed(numbers) if rounds[n - 1].candidate), None)
    shown = [] if is_blind else sorted({*numbers[-RECENT_ROUNDS:], *filter(None, [best])})
    kept = best or latest
    unread = list(takewhile(lambda message: message.role != "assistant", reversed(history)))
    text = PROMPTS(
        "compacted",
        notes=shorten(notes, part) or transcript(history, part),
        results=[(n, shorten(rounds[n - 1].feedback.text, 200)) for n in shown],
        kept=kept,
        is_best=best is not None,
        candidate=shorten(rounds[kept - 1].candidate or "", 2 * part) if kept else "",
        newest=[shorten(each.content, 2 * part // len(unread)) for each in reversed(unread)],
    )
    return Compacted(with_notes(state, text))


def from_own_notes(state: Trajectory, notes: str, result: Message) -> Compacted:
    return Compacted(with_notes(state, PROMPTS("own_notes", notes=notes)), result)


def with_notes(state: Trajectory, notes: str) -> tuple[Message, ...]:
    text = PROMPTS("notes", notes=notes, left=state.budget - len(state.rounds))
    return *state.messages[:2], Message("user", text)


def transcript(history: Sequence[Message], length: int) -> str:
    pieces = [PROMPTS("transcript", message=message) for message in history]
    if sum(map(len, pieces)) > length:
        pieces = [shorten(piece, length // 4) for piece in pieces]
    return shorten("\n\n".join(pieces), length, head_share=0.25)
