"""The forms in which people save chats, brought to OpenAI's present one."""

import json
from typing import Any

from redraft_core.errors import UsageError
from redraft_core.nesting import shallow

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function", "function_response"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_OTHER_MASKS = frozenset(
    ("loss", "loss_mask", "step_loss_mask", "mask", "masked", "train", "training", "train_detail")
)
"""Other trainers' words for `weight`, whose meanings differ."""


class NotText(UsageError):
    """A chat that is sound, but holds an image or the like."""


def in_openai_form(raw: dict[str, Any], place: str) -> dict[str, Any]:
    """Raises LookupError, TypeError, AttributeError or ValueError if `raw` is no chat."""
    messages = [{"role": "system", "content": raw["system"]}] if raw.get("system") else []
    unanswered: list[str] = []
    _refuse_other_masks(raw, place)
    for turn in raw.get("messages") or raw["conversations"]:
        speaker = (turn.get("from") or turn["role"]).lower()
        text = turn["value"] if "value" in turn else turn.get("content")
        if isinstance(text, list) and not all(part.keys() & {"text", "thinking"} for part in text):
            raise NotText(f"{place}: a message holds more than text, and only text is trained on.")
        if speaker not in _ROLES:
            raise UsageError(f"{place}: the speaker {speaker[:40]!r} is unknown.")
        _refuse_other_masks(turn, place)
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


def _refuse_other_masks(fields: dict[str, Any], place: str) -> None:
    if given := sorted(key for key in fields.keys() & _OTHER_MASKS if fields[key] is not None):
        raise UsageError(
            f"{place}: `{given[0]}` is not read. Give each assistant message `weight` 1 or 0 "
            "(loss or no loss) in its place."
        )


def _as_function(value: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": dict(value.get("function", value))}


def _as_list(value: Any) -> list[Any]:
    value = shallow(json.loads(value)) if isinstance(value, str) else value
    return value if isinstance(value, list) else [value]
