"""Finds the parts of a conversation that a server's chat template never prints.

A part is lost if the prompt's count stays the same without it. Whatever cannot be counted, because
the server refuses the request or does not count, is taken to be there.
"""

import json
from collections.abc import Collection, Sequence

from redraft_core.chat.messages import Message, Tool, ToolCall
from redraft_core.chat.prompt_size import prompt_tokens
from redraft_core.chat.replies import Reply, Request
from redraft_core.loop.truncation import SHORT_REPLY, padding
from redraft_core.models.client import GREETING, ChatClient

TOOL_LIST, CALLS, RESULTS = "the tool list", "earlier tool calls", "tool results"
SYSTEM = "the system message"
_UNTEMPLATED = (6, 7)
"""The greeting's tokens, and one for the start. Whoever counts so has applied no template."""
DRIFT = 8
"""Templates may print the date and the time."""
_PADDING = padding(40)
_CALL_ID = "call00001"
"""Mistral's templates take nine letters and digits."""


async def lost_parts(client: ChatClient, tools: Sequence[Tool], checked: Reply) -> list[str]:
    """`checked` is the reply to `ChatClient.check` with these tools, of which there may be none."""
    if not checked.usage or (usual := prompt_tokens(checked.usage)) in _UNTEMPLATED:
        return []
    allowance = SHORT_REPLY if client.endpoint.api == "responses" else 1

    async def count(messages: Sequence[Message], offered: Sequence[Tool]) -> int | None:
        reply = await client.probe(Request(messages, offered, allowance))
        return prompt_tokens(reply.usage) if reply and reply.usage else None

    control = await count([Message("user", _PADDING + GREETING.content)], tools)
    if control is None or control - usual <= DRIFT:
        return []
    lost = [TOOL_LIST] if tools and _is_same(usual, await count([GREETING], ())) else []
    parts = [CALLS, RESULTS, SYSTEM] if tools else [SYSTEM]
    if whole := await count(_conversation(tools, parts), tools):
        for part in parts:
            if _is_same(whole, await count(_conversation(tools, {*parts} - {part}), tools)):
                lost.append(part)
    return lost


def _is_same(count: int, other: int | None) -> bool:
    return other is not None and abs(count - other) <= DRIFT


def _conversation(tools: Sequence[Tool], padded: Collection[str]) -> list[Message]:
    """A part is shortened and not left out, since APIs refuse a call without its result."""

    def text(part: str) -> str:
        return _PADDING * (part in padded) + "OK"

    opening = [Message("system", text(SYSTEM)), GREETING]
    if not tools:
        return opening
    arguments = json.dumps({next(iter(tools[0].arguments), "text"): text(CALLS)})
    call = Message("assistant", tool_calls=(ToolCall(_CALL_ID, tools[0].name, arguments),))
    return [*opening, call, Message("tool", text(RESULTS), tool_call_id=_CALL_ID)]
