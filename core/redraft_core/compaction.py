"""Replaces a long context with the task, the best candidate and notes on what was learned."""

from contextlib import suppress

from redraft_core.messages import CHARACTERS_PER_TOKEN, Message, shorten
from redraft_core.prompts import Prompts
from redraft_core.protocols import Ask, ContextOverflow, Request
from redraft_core.record import Compacted, Trajectory, select
from redraft_core.settings import RunSettings

ROLE = "summariser"
SHORTEST_TRANSCRIPT = 2000
RECENT_ROUNDS = 20


def is_due(state: Trajectory, settings: RunSettings) -> bool:
    # A context that starts out long must still grow, or every call would be compacted.
    enough = max(settings.compact_at, 1.25 * state.opening_tokens)
    return is_possible(state, settings) and state.context_tokens >= enough


def is_possible(state: Trajectory, settings: RunSettings) -> bool:
    return bool(settings.compact_at) and any(m.role == "assistant" for m in state.messages)


async def compact(
    state: Trajectory, settings: RunSettings, ask: Ask, prompts: Prompts
) -> Compacted:
    system, brief, *history = state.messages
    room = min(settings.compact_at, state.context_tokens) * CHARACTERS_PER_TOKEN
    notes, length = "", max(room * 3 // 4, SHORTEST_TRANSCRIPT)
    while not notes and length >= SHORTEST_TRANSCRIPT:
        pieces = [shorten(prompts("transcript", message=each), length // 4) for each in history]
        transcript = shorten("\n\n".join(pieces), length, head_share=0.25)
        text = prompts("summarise", brief=shorten(brief.content, length // 4), work=transcript)
        with suppress(ContextOverflow):
            reply = await ask(ROLE, Request([Message("user", text)]))
            notes = reply.message.content.strip()
        length //= 2
    # Under `restart` the agent knows of no earlier round, and under `blind` of no ranking.
    rounds = state.rounds if settings.control != "restart" else []
    is_blind = settings.control == "blind"
    best = None if is_blind else select(rounds)
    latest = max((n for n, r in enumerate(rounds, 1) if r.candidate), default=None)
    kept, part = best or latest, max(room // 8, SHORTEST_TRANSCRIPT)
    text = prompts(
        "compacted",
        notes=shorten(notes or transcript, part),
        results=[
            (number, shorten(ended.feedback.text, 200))
            for number, ended in enumerate(rounds, 1)
            if not is_blind and (number == best or number > len(rounds) - RECENT_ROUNDS)
        ],
        kept=kept,
        is_best=best is not None,
        candidate=shorten(rounds[kept - 1].candidate or "", 2 * part) if kept else "",
        newest=shorten(history[-1].content, part),
        left=state.budget - len(state.rounds),
    )
    return Compacted((system, brief, Message("user", text)))
