"""Recovers tool calls that a server left in the text, as Qwen's chat templates write them."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from redraft_core.base.nesting import decode_json
from redraft_core.chat.messages import Message, Tool, ToolCall

_CALL = re.compile(
    r"(?:<tool_call>\s*)?<function=([^>\s]{1,100})>((?:(?!<function=).)*?)</function>"
    r"(?:\s*</tool_call>)?|<tool_call>\s*(\{(?:(?!<tool_call>).)*?)</tool_call>",
    re.DOTALL,
)
_PARAMETER = re.compile(r"([^>\s]{1,100})>\n?(.*?)\n?(?:</parameter>\s*+)?\Z", re.DOTALL)
_TAG = re.compile(
    r"(?<!`)(?:</?(?:\w+:)?tool_call>|<function=|<function_calls>|\[TOOL_CALLS]|<\|python_tag\|>"
    r"|<[|\uff5c]tool[_\u2581]call)"
)
"""The tags of a call: Qwen's, and those of families that only a server's parser can read."""
_NAME = re.compile(r"""(?:<function=|name["']?\s*[:=]\s*["']|<tool_call>\s*)([\w-]{1,64})""", re.A)


def has_call(text: str) -> bool:
    return bool(_CALL.search(text))


def with_recovered_calls(message: Message, tools: Sequence[Tool]) -> Message:
    """Markup that cannot be read becomes a call that cannot run, so that the agent is told."""
    if not tools:
        return message
    # Reasoning may merely consider a call, so one counts there only if it ends the reply.
    field = "content" if message.tool_calls or message.content.strip() else "reasoning"
    text = getattr(message, field)
    may_have_a_tag = "<" in text or "[TOOL_CALLS]" in text  # Far quicker than the patterns.
    if not (may_have_a_tag and (_TAG.search(text) or has_call(text))):
        return message
    found = list(_CALL.finditer(text))
    if field == "reasoning":
        found = _at_the_end(found, text)
    calls = {match.start(): _call(match, tools) or unreadable_call(match[0]) for match in found}
    if field == "content":
        calls |= _between(found, text, is_alone=not (found or message.tool_calls))
    if message.tool_calls:  # Some servers leave in the text what they have read.
        calls = {start: call for start, call in calls.items() if call.parsed() is None}
    if not calls:
        return message
    numbered = enumerate(sorted(calls), len(message.tool_calls))
    made = (structs.replace(calls[start], id=f"call_{n}") for n, start in numbered)
    rest = {field: text[: min(calls)].strip()}
    return structs.replace(message, tool_calls=(*message.tool_calls, *made), **rest)


def _between(found: list[re.Match[str]], text: str, is_alone: bool) -> dict[int, ToolCall]:
    """Fragments of calls around the whole ones. Next to a whole call, a stray tag is ignored."""
    starts, ends = [0, *(m.end() for m in found)], [*(m.start() for m in found), len(text)]
    tags = (_TAG.search(text, start, end) for start, end in zip(starts, ends, strict=True))
    left = {tag.start(): text[tag.start() : tag.endpos] for tag in tags if tag}
    return {
        at: unreadable_call(each) for at, each in left.items() if is_alone or _NAME.search(each)
    }


def unreadable_call(markup: str) -> ToolCall:
    """A call that the loop will refuse: its arguments are the markup, which is no JSON object."""
    name = _NAME.search(markup)
    return ToolCall("call_0", name[1] if name else "unreadable", markup)


def _at_the_end(found: list[re.Match[str]], text: str) -> list[re.Match[str]]:
    end, kept = len(text), len(found)
    while kept and not text[found[kept - 1].end() : end].strip():
        kept -= 1
        end = found[kept].start()
    return found[kept:]


def _call(match: re.Match[str], tools: Sequence[Tool]) -> ToolCall | None:
    name, body, as_json = match.groups()
    if as_json:
        with suppress(ValueError, KeyError):
            written = decode_json(as_json)
            given = written.get("arguments") or {}
            text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            return ToolCall("", str(written["name"]), text)
        return None
    schemas = next((tool.arguments for tool in tools if tool.name == name), {})
    arguments: dict[str, Any] = {}
    for parameter in filter(None, map(_PARAMETER.match, body.split("<parameter=")[1:])):
        key, value = parameter.groups()
        arguments[key] = value
        if schemas.get(key, {}).get("type", "string") != "string":
            with suppress(ValueError):
                arguments[key] = decode_json(value)
    return ToolCall("", name, json.dumps(arguments, ensure_ascii=False))
