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
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", "bing", "bard"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function", "function_response"), "tool"),
    "system": "system",
}


def chats_in(path: Path) -> Iterator[Chat]:
    for number, (place, raw) in enumerate(json_lines(path), 1):
        try:
            is_sharegpt = "conversations" in raw and not raw.get("messages")
            raw = _from_sharegpt(raw, place) if is_sharegpt else raw
        except (LookupError, TypeError, AttributeError, ValueError):
            raise UsageError(f"{place}: needs `conversations` with `from` and `value`.") from None
        row = parse_row(raw, place)
        roles = [message.role for message in row.messages]
        replies = [at for at, role in enumerate(roles) if role == "assistant"]
        if "system" in roles[1:] or (replies and "user" not in roles[: replies[0]]):
            replies = []  # Qwen's template would refuse it, and stop the training.
        reasons = {at: "mixed_in" if at in row.supervised else "masked_in_source" for at in replies}
        yield Chat(row.messages, row.tools, reasons, RowOrigin(str(number), path.name))


def _from_sharegpt(raw: dict[str, Any], place: str) -> dict[str, Any]:
    messages = [{"role": "system", "content": raw["system"]}] if raw.get("system") else []
    unanswered: list[str] = []
    for turn in raw["conversations"]:
        speaker = (turn.get("from") or turn["role"]).lower()
        text = turn["value"] if "value" in turn else turn["content"]
        if speaker == "function_call":
            made = _as_list(text)
            unanswered = [f"call_{len(messages)}_{n}" for n in range(len(made))]
            calls = [{"id": i, "function": call} for i, call in zip(unanswered, made, strict=True)]
            message = {"role": "assistant", "tool_calls": calls}
        elif speaker in _ROLES:
            message = {"role": _ROLES[speaker], "content": text}
            if message["role"] == "tool" and unanswered:
                message["tool_call_id"] = unanswered.pop(0)
        else:
            raise UsageError(f"{place}: the speaker {speaker[:40]!r} is unknown.")
        messages.append(message | {"weight": turn.get("weight")})
    tools = _as_list(raw.get("tools") or [])
    tools = [t if "function" in t else {"type": "function", "function": t} for t in tools]
    return {"messages": messages, "tools": tools}


def _as_list(value: Any) -> list[Any]:
    value = json.loads(value) if isinstance(value, str) else value
    return value if isinstance(value, list) else [value]
