"""Finds the parts of a conversation that a server's chat template never prints.

A part is lost if the prompt's count stays the same without it. Whatever cannot be counted, because
the server refuses the request or does not count, is taken to be there.
"""

import json
from collections.abc import Collection, Sequence

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message, Tool, ToolCall
from redraft_core.chat.prompt_size import prompt_tokens
from redraft_core.chat.replies import Reply, Request
from redraft_core.loop.task import Task
from redraft_core.loop.truncation import SHORT_REPLY, padding
from redraft_core.models.client import GREETING, ChatClient

TOOL_LIST, CALLS, RESULTS = "the tool list", "earlier tool calls", "tool results"
SYSTEM = "the system message"
_UNTEMPLATED = (6, 7)
"""The greeting's tokens, and one for the start. A server with that count applies no template."""
DRIFT = 8
"""Templates may print the date and the time."""
_PADDING = padding(40)
_CALL_ID = "call00001"
"""Mistral's templates take nine letters and digits."""


async def check_agent(
    client: ChatClient, tools: Sequence[Tool], task: Task | None = None, is_harness: bool = False
) -> Reply:
    """One request with a run's fields. Also refuses a chat template that would lose the tools."""
    endpoint = client.endpoint
    is_text = endpoint.tool_format == "text"
    sent = () if is_text else tools
    reply = await client.check(sent)
    lost = await lost_parts(client, sent, reply) if tools else []
    if task and task.rules.is_single_turn:
        lost = [part for part in lost if part not in (CALLS, RESULTS)]
    if not lost:
        return reply
    said = (
        f"The chat template of {endpoint.model} drops {' and '.join(lost)}: the server counts as "
        "many tokens without."
    )
    # A gateway that counts only the messages' text looks the same, so these only warn.
    if (is_harness and TOOL_LIST in lost) or (lost == [SYSTEM] and not is_text):
        notify(f"Warning: {said} The scores will reflect that.")
        return reply
    ways = []
    if not (is_text or is_harness):
        ways.append("use --tool-format text, which writes tool use into plain messages")
    if not task:
        ways.append("use --actions reply where a task takes a program")
    elif task.submit and not task.rules.must_answer:
        ways.append("use --actions reply")
    ways.append("give the server another template")
    raise UsageError(f"{said} To go on, {', or '.join(ways)}.")


async def lost_parts(client: ChatClient, tools: Sequence[Tool], checked: Reply) -> list[str]:
    """`checked` is the reply to `ChatClient.check` with these tools, of which there may be none."""
    if not checked.usage or (usual := prompt_tokens(checked.usage)) in _UNTEMPLATED:
        return []
    output_limit = SHORT_REPLY if client.endpoint.api == "responses" else 1

    async def count(messages: Sequence[Message], offered: Sequence[Tool]) -> int | None:
        reply = await client.probe(Request(messages, offered, output_limit))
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
