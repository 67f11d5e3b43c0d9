"""Other data: chats in OpenAI's or ShareGPT's form."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from redraft_core.dataset import json_lines, parse_row
from redraft_core.errors import UsageError
from redraft_synth.dataset.chats import Chat, RowOrigin

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function", "function_response"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}


def chats_in(path: Path) -> Iterator[Chat | None]:
    """None for a chat that is sound, but that Qwen's template could not render as text."""
    for number, (place, raw) in enumerate(json_lines(path), 1):
        try:
            plain = _in_openai_form(raw, place)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise UsageError(
                f"{place}: needs `messages` with `role` and `content`, "
                "or `conversations` with `from` and `value`."
            ) from None
        row = parse_row(plain, place) if plain else None
        roles = [message.role for message in row.messages] if row else []
        replies = [at for at, role in enumerate(roles) if role == "assistant"]
        if not row or not replies or "system" in roles[1:] or "user" not in roles[: replies[0]]:
            yield None
            continue
        reasons = dict.fromkeys(replies, "masked_in_source")
        for at in row.supervised:
            if row.messages[at].content.strip() or row.messages[at].tool_calls:
                reasons[at] = "mixed_in"
        yield Chat(row.messages, row.tools, reasons, RowOrigin(str(number), path.name))


def _in_openai_form(raw: dict[str, Any], place: str) -> dict[str, Any] | None:
    messages = [{"role": "system", "content": raw["system"]}] if raw.get("system") else []
    unanswered: list[str] = []
    for turn in raw.get("messages") or raw["conversations"]:
        speaker = (turn.get("from") or turn["role"]).lower()
        text = turn["value"] if "value" in turn else turn.get("content")
        if isinstance(text, list) and not all(part.keys() & {"text", "thinking"} for part in text):
            return None
        if speaker not in _ROLES:
            raise UsageError(f"{place}: the speaker {speaker[:40]!r} is unknown.")
        message = turn | {"role": _ROLES[speaker], "content": text}
        calls = turn.get("tool_calls") or turn.get("function_call")
        if speaker == "function_call":
            calls, message["content"] = text, ""
        if calls:
            message["tool_calls"] = [
                {"id": call.get("id") or f"call_{len(messages)}_{n}", **_as_function(call)}
                for n, call in enumerate(_as_list(calls))
            ]
            unanswered = [call["id"] for call in message["tool_calls"]]
        elif message["role"] == "tool" and unanswered and not turn.get("tool_call_id"):
            message["tool_call_id"] = unanswered.pop(0)
        messages.append(message)
    tools = _as_list(raw.get("tools") or raw.get("functions") or [])
    return {"messages": messages, "tools": list(map(_as_function, tools))}


def _as_function(value: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": value.get("function", value)}


def _as_list(value: Any) -> list[Any]:
    value = json.loads(value) if isinstance(value, str) else value
    return value if isinstance(value, list) else [value]
