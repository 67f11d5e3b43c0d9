"""Recovers tool calls that a server left in the text, as Qwen's chat templates write them."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from redraft_core.messages import Message, Tool, ToolCall
from redraft_core.nesting import decode_json

_CALL = re.compile(
    r"(?:<tool_call>\s*)?<function=([^>\s]{1,100})>((?:(?!<function=).)*?)</function>"
    r"(?:\s*</tool_call>)?|<tool_call>\s*(\{(?:(?!<tool_call>).)*?)</tool_call>",
    re.DOTALL,
)
_PARAMETER = re.compile(r"([^>\s]{1,100})>\n?(.*?)\n?(?:</parameter>\s*+)?\Z", re.DOTALL)


def has_call(text: str) -> bool:
    return bool(_CALL.search(text))


def with_recovered_calls(message: Message, tools: Sequence[Tool]) -> Message:
    if message.tool_calls or not tools:
        return message
    # Reasoning may only muse about a call, so it counts only if the reply ends in it.
    field = "content" if message.content.strip() else "reasoning"
    text = getattr(message, field)
    found = list(_CALL.finditer(text))
    if field == "reasoning":
        found = _at_the_end(found, text)
    calls = [call for n, match in enumerate(found) if (call := _call(f"call_{n}", match, tools))]
    if not calls:
        return message
    rest = {field: text[: found[0].start()].strip()}
    return structs.replace(message, tool_calls=tuple(calls), **rest)


def _at_the_end(found: list[re.Match[str]], text: str) -> list[re.Match[str]]:
    end, kept = len(text), len(found)
    while kept and not text[found[kept - 1].end() : end].strip():
        kept -= 1
        end = found[kept].start()
    return found[kept:]


def _call(call_id: str, match: re.Match[str], tools: Sequence[Tool]) -> ToolCall | None:
    name, body, as_json = match.groups()
    if as_json:
        with suppress(ValueError, KeyError):
            written = decode_json(as_json)
            given = written.get("arguments") or {}
            text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            return ToolCall(call_id, str(written["name"]), text)
        return None
    schemas = next((tool.arguments for tool in tools if tool.name == name), {})
    arguments: dict[str, Any] = {}
    for parameter in filter(None, map(_PARAMETER.match, body.split("<parameter=")[1:])):
        key, value = parameter.groups()
        arguments[key] = value
        if schemas.get(key, {}).get("type", "string") != "string":
            with suppress(ValueError):
                arguments[key] = decode_json(value)
    return ToolCall(call_id, name, json.dumps(arguments, ensure_ascii=False))
