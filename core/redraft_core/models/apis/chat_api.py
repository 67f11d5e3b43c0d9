"""The chat completions format, with the fields in which gateways carry signed reasoning."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from redraft_core.chat.markup import with_recovered_calls
from redraft_core.chat.messages import REASONING_FIELDS, Message, Tool, from_openai
from redraft_core.chat.replies import Reply, Request, holds_hidden_reasoning
from redraft_core.models.apis.deltas import ChatDeltas
from redraft_core.models.apis.histories import repaired_messages
from redraft_core.models.apis.refusals import raise_errors_in, raise_for_finish
from redraft_core.models.apis.streams import Assembly
from redraft_core.models.apis.wire import counted_reply

PATH = "/chat/completions"
REPLY_NAME = "a chat completion"
OUTPUT_LIMIT_FIELDS: tuple[str, ...] = ("max_tokens", "max_completion_tokens")
DEFAULTS: dict[str, Any] = {}
STREAM_FORMS: tuple[dict[str, Any], ...] = (
    {"stream": True, "stream_options": {"include_usage": True}},
    {"stream": True},
)
ASSEMBLY: type[Assembly] = ChatDeltas
_OPAQUE_FIELDS = (
    "extra_content",  # Gemini
    "reasoning_details",  # OpenRouter
    "thinking_blocks",  # LiteLLM, as are the next two
    "reasoning_items",
    "provider_specific_fields",
)


def write(request: Request) -> dict[str, Any]:
    return {
        "tools": [tool.to_openai() for tool in request.tools] or None,
        "messages": repaired_messages([message.for_request for message in request.messages]),
    }


def read(raw: dict[str, Any], tools: Sequence[Tool], output_limit: float) -> Reply:
    choice = raw["choices"][0]
    said, reason = choice.get("message") or {}, choice.get("finish_reason")
    raise_errors_in(choice, said)
    raise_for_finish(reason)
    # Gateways turn a reason that OpenAI lacks into "stop", and keep the provider's beside it.
    cut_off = _is_at_the_limit(reason)
    for part in (choice, choice.get("provider_specific_fields") or {}):
        raise_for_finish(native := part.get("native_finish_reason"))
        cut_off = cut_off or _is_at_the_limit(native)
    message = _with_empty_reasoning(with_recovered_calls(_message(choice["message"]), tools), said)
    names = "prompt_tokens", "completion_tokens"
    return counted_reply(message, raw.get("usage") or {}, names, output_limit, cut_off)


def _is_at_the_limit(reason: str | None) -> bool:
    return bool(reason) and str(reason).lower() in ("length", "max_tokens", "max_output_tokens")


def _with_empty_reasoning(message: Message, raw: Mapping[str, Any]) -> Message:
    """DeepSeek refuses a history without the field that it sent, however little that held."""
    sent = message.reasoning_fields if message.reasoning else ()
    empty = {
        name: "" if text.strip() else text
        for name in REASONING_FIELDS
        if isinstance(text := raw.get(name), str) and name not in sent
    }
    if not empty:
        return message
    opaque = message.opaque or {}
    return structs.replace(message, opaque=opaque | {"message": empty | opaque.get("message", {})})


def _message(raw: Mapping[str, Any]) -> Message:
    content = raw.get("content") or raw.get("refusal")
    message = from_openai({**raw, "role": "assistant", "content": content})
    own, of_calls = _opaque_fields(raw), list(map(_opaque_fields, raw.get("tool_calls") or ()))
    if not own and not any(of_calls):
        return message
    if holds_hidden_reasoning([own, of_calls]):
        # A server that encrypts the reasoning puts only a summary in the reasoning field.
        own |= {name: raw[name] for name in message.reasoning_fields if raw.get(name)}
        message = structs.replace(message, reasoning="")
    elif not message.reasoning:
        text = "".join(part.get("text") or "" for part in own.get("reasoning_details", ()))
        message = structs.replace(message, reasoning=text.strip(), reasoning_fields=())
    return structs.replace(message, opaque={"message": own, "calls": of_calls})


def _opaque_fields(raw: Mapping[str, Any]) -> dict[str, Any]:
    if raw.keys().isdisjoint(_OPAQUE_FIELDS):
        return {}
    # LiteLLM adds an object of nulls to every reply.
    return {
        name: value
        for name in _OPAQUE_FIELDS
        if (value := raw.get(name)) and (not isinstance(value, dict) or any(value.values()))
    }
