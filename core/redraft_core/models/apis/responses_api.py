"""The Responses format, without state on the server: each request holds the whole history."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from redraft_core.chat.markup import with_recovered_calls
from redraft_core.chat.messages import Message, Tool, ToolCall, from_openai
from redraft_core.chat.replies import Reply, Request
from redraft_core.models.apis.deltas import ResponseEvents
from redraft_core.models.apis.histories import repaired_items
from redraft_core.models.apis.refusals import raise_errors_in, raise_for_finish
from redraft_core.models.apis.streams import Assembly
from redraft_core.models.apis.wire import counted_reply
from redraft_core.models.http import Refusal

Item = dict[str, Any]

PATH = "/responses"
REPLY_NAME = "a Responses API reply"
OUTPUT_LIMIT_FIELDS: tuple[str, ...] = ("max_output_tokens",)
DEFAULTS: dict[str, Any] = {"store": False, "include": ["reasoning.encrypted_content"]}
STREAM_FORMS: tuple[dict[str, Any], ...] = ({"stream": True},)
ASSEMBLY: type[Assembly] = ResponseEvents


def write(request: Request) -> dict[str, Any]:
    # Left unsaid, `strict` may be on, which makes every optional argument a required one.
    tools = [{"type": "function", **structs.asdict(t), "strict": False} for t in request.tools]
    items = [item for message in request.messages for item in _items(message)]
    return {"tools": tools or None, "input": repaired_items(items)}


def read(raw: dict[str, Any], tools: Sequence[Tool], output_limit: float) -> Reply:
    status = raw.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise Refusal(500, f"the server gave up on the reply: {status}")
    raise_errors_in(*raw["output"])
    raise_for_finish((raw.get("incomplete_details") or {}).get("reason"))
    output = [
        {key: value for key, value in item.items() if value is not None}
        for item in raw["output"]
        if item["type"] != "message" or item["content"]
    ]
    said = _message(output)
    message = with_recovered_calls(said, tools)
    if any(item["type"] not in ("message", "function_call") or "phase" in item for item in output):
        output = _with_calls(output, said) if message is said else _rewritten(output, said, message)
        message = structs.replace(message, opaque=_sorted_for_sending(output))
    names = "input_tokens", "output_tokens"
    return counted_reply(
        message, raw.get("usage") or {}, names, output_limit, status == "incomplete"
    )


def _items(message: Message) -> list[Item]:
    is_silent = message.role == "assistant" and not message.content.strip()
    if is_silent and not message.tool_calls:
        return []
    if message.opaque and "items" in message.opaque:
        return list(message.opaque["items"])
    if message.role == "tool":
        call_id = message.tool_call_id
        return [{"type": "function_call_output", "call_id": call_id, "output": message.content}]
    text = [] if is_silent else [{"role": message.role, "content": message.content}]
    return [*text, *map(_call_item, message.tool_calls)]


def _call_item(call: ToolCall) -> Item:
    return {"type": "function_call", "call_id": call.id, **call.to_openai()["function"]}


def _text(item: Item) -> str:
    return "".join(p.get("text") or p.get("refusal") or "" for p in item.get("content", ()))


def _message(output: Sequence[Item]) -> Message:
    def text(kind: str) -> str:
        return "\n\n".join(filter(None, (_text(item) for item in output if item["type"] == kind)))

    calls = [
        {"id": i.get("call_id"), "function": i} for i in output if i["type"] == "function_call"
    ]
    chat = {"content": text("message"), "reasoning_content": text("reasoning"), "tool_calls": calls}
    return from_openai({"role": "assistant", **chat})


def _with_calls(output: Sequence[Item], message: Message) -> list[Item]:
    """With calls that a server can parse, even those that the model broke."""
    calls = map(_call_item, message.tool_calls)
    return [item | next(calls) if item["type"] == "function_call" else item for item in output]


def _rewritten(output: Sequence[Item], said: Message, recovered: Message) -> list[Item]:
    """With the calls that were recovered from markup in the place of that markup."""
    thoughts = [item for item in output if item["type"] == "reasoning"]
    if thoughts and recovered.reasoning != said.reasoning:
        content = [{"type": "reasoning_text", "text": recovered.reasoning}]
        thoughts = [thoughts[0] | {"content": content}]
    return thoughts + _items(recovered)


def _sorted_for_sending(output: Sequence[Item]) -> dict[str, list[Item]]:
    """The API refuses reasoning that nothing follows, and reasoning that is only an id."""
    items, unsent = list(output), list[Item]()
    while items and items[-1]["type"] == "reasoning":
        unsent.insert(0, items.pop())
    thoughts = [item for item in items if item["type"] == "reasoning"]
    if not all(item.get("encrypted_content") or item.get("content") for item in thoughts):
        unsent = thoughts + unsent
        items = [_unlinked(item) for item in items if item["type"] != "reasoning"]
    return {"items": items, "unsent": unsent} if unsent else {"items": items}


def _unlinked(item: Item) -> Item:
    """Without the id, by which the API would look for the reasoning that came before it."""
    plain = {key: value for key, value in item.items() if key not in ("id", "status")}
    return plain | {"content": _text(item)} if item["type"] == "message" else plain
