"""Chat messages, and their form in OpenAI's API."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec import Struct, structs

from redraft_core.base.files import well_formed
from redraft_core.base.nesting import decode_json, shallow

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
CHARACTERS_PER_TOKEN = 3
"""A low guess, for text that no server has counted."""


class Tool(Struct, frozen=True):
    """A function that the agent may call."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema of an object."""

    @property
    def arguments(self) -> dict[str, dict[str, Any]]:
        """Each one's schema, which JSON schema also allows to be `true`."""
        listed = self.parameters.get("properties") or {}
        return {name: each if isinstance(each, dict) else {} for name, each in listed.items()}

    def to_openai(self) -> dict[str, Any]:
        return {"type": "function", "function": structs.asdict(self)}


def served_tool(raw: Mapping[str, Any]) -> dict[str, Any]:
    """As vLLM hands a tool to a chat template, which prints these keys in this order."""
    given = raw.get("function", raw)
    function = {field: given.get(field) for field in Tool.__struct_fields__}
    if given.get("strict") is not None:
        function["strict"] = given["strict"]
    return {"type": "function", "function": function}


def text_tool(name: str, description: str, *texts: str, **others: dict[str, Any]) -> Tool:
    """A tool that takes the strings `texts`, and `others` by schema. A default makes optional."""
    properties = {argument: {"type": "string"} for argument in texts} | others
    required = [argument for argument, schema in properties.items() if "default" not in schema]
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(name, description, schema)


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, so not always valid JSON."""

    def parsed(self) -> dict[str, Any] | None:
        try:
            arguments = decode_json(self.arguments or "{}")
        except ValueError:
            return None
        return arguments if isinstance(arguments, dict) else None

    def to_openai(self) -> dict[str, Any]:
        # Servers parse past arguments again, and would refuse every later request.
        arguments = self.arguments if self.parsed() else "{}"
        function = {"name": self.name, "arguments": arguments}
        return {"id": self.id, "type": "function", "function": function}


class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    role: str
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    reasoning_fields: tuple[str, ...] = ("reasoning_content",)
    """Servers read reasoning back only under the name by which they sent it."""
    opaque: dict[str, Any] | None = None
    """What the server wants back as it came, such as signed reasoning. Only its client sends it."""

    def to_openai(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.reasoning:
            message |= dict.fromkeys(self.reasoning_fields, self.reasoning)
        if self.tool_calls:
            message["tool_calls"] = [call.to_openai() for call in self.tool_calls]
        if self.tool_call_id is not None:
            message["tool_call_id"] = self.tool_call_id
        return message

    @cached_property
    def for_request(self) -> dict[str, Any]:
        """With the server's opaque fields. It is cached, since each later request repeats it."""
        sent = self.to_openai()
        if self.opaque:
            sent |= self.opaque.get("message", {})
            for index, fields in enumerate(self.opaque.get("calls", ())):
                sent["tool_calls"][index] |= fields
        return sent

    def guess_tokens(self) -> int:
        characters = len(self.content) + len(self.reasoning)
        for call in self.tool_calls:
            characters += len(call.arguments)
        return characters // CHARACTERS_PER_TOKEN

    def to_training(self) -> dict[str, Any]:
        """With the reasoning under the name that chat templates read."""
        return structs.replace(self, reasoning_fields=REASONING_FIELDS[:1]).to_openai()

    def to_template(self) -> dict[str, Any]:
        """As a server hands it to a chat template: with each call's arguments as an object."""
        message = self.to_training()
        for call, raw in zip(self.tool_calls, message.get("tool_calls", ()), strict=True):
            raw["function"]["arguments"] = call.parsed() or {}
        return message


def from_openai(raw: Mapping[str, Any]) -> Message:
    """Raises KeyError, TypeError or AttributeError if `raw` is not a chat message."""
    content = raw.get("content") or ""
    if not isinstance(content, str):
        thoughts = [_text(part["thinking"]) for part in content if "thinking" in part]
        raw = {"thinking": "".join(thoughts), **raw}
        content = _text([part for part in content if "thinking" not in part])
    fields = tuple(name for name in REASONING_FIELDS if raw.get(name))
    reasoning = raw[fields[0]] if fields else ""
    has_think_block = "</think>" in content or content.lstrip().startswith("<think>")
    if not fields and raw["role"] == "assistant" and has_think_block:
        reasoning, _, content = content.partition("</think>")
        reasoning, content = reasoning.strip().removeprefix("<think>"), content.lstrip()
        fields = REASONING_FIELDS[:2]
    return Message(
        raw["role"],
        content,
        reasoning.strip(),
        tuple(_call(index, call) for index, call in enumerate(raw.get("tool_calls") or ())),
        None if (answered := raw.get("tool_call_id")) is None else str(answered),
        fields or REASONING_FIELDS[:1],
    )


def _text(parts: Any) -> str:
    return parts if isinstance(parts, str) else "".join(part["text"] for part in parts)


def _call(index: int, raw: Mapping[str, Any]) -> ToolCall:
    arguments = raw["function"].get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    return ToolCall(str(raw.get("id") or f"call_{index}"), str(raw["function"]["name"]), arguments)


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """The JSON objects in a reply, whatever prose or fences lie around them."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for start in islice(re.finditer(r'\{\s*"', text), 200):
        if start.start() >= end:
            with suppress(ValueError, RecursionError):
                found, end = decoder.raw_decode(text, start.start())
                yield json.loads(well_formed(json.dumps(shallow(found), ensure_ascii=False)))


def shorten(text: str, length: int, head_share: float = 0.5) -> str:
    """`text`, without its middle if it is longer than `length`."""
    if len(text) <= length:
        return text
    head, dropped = int(length * head_share), len(text) - length
    return f"{text[:head]}\n[{dropped} characters left out]\n{text[head + dropped :]}"
