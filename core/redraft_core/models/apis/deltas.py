"""Joins the events of a stream into one reply, for each wire format."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from redraft_core.chat.messages import REASONING_FIELDS, ToolCall
from redraft_core.models.apis.refusals import raise_errors_in, raise_for_finish

Object = dict[str, Any]

_TEXTS = frozenset({"content", "refusal", *REASONING_FIELDS})
_BLOCK_LISTS = "reasoning_details", "thinking_blocks"
_BLOCK_TEXTS = "text", "summary", "thinking"
_LAST_EVENTS = "response.completed", "response.incomplete", "response.failed", "response.done"
_LEAST_BYTES = 32
"""Every event adds this to the size, so that an endless stream of empty ones is stopped."""


class _UsualChoice(msgspec.Struct, gc=False):
    delta: Object
    finish_reason: None = None
    error: None = None


class _UsualEvent(msgspec.Struct, gc=False):
    """It holds a piece of the reply, and nothing else that `ChatDeltas.add` reads."""

    choices: tuple[_UsualChoice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    usage: None = None
    x_groq: None = None
    error: None = None
    base_resp: None = None


_decode_usual = msgspec.json.Decoder(_UsualEvent).decode


class ChatDeltas:
    def __init__(self) -> None:
        self.size, self.is_over, self.is_closed = 0, False, False
        self._body: Object = {}
        self._choice: Object = {}
        self._message: Object = {"role": "assistant", "content": None}
        self._texts: defaultdict[str, list[Any]] = defaultdict(list)
        self._calls: list[Object] = []
        self._call_at: dict[Any, Object] = {}

    def add_if_usual(self, data: bytes) -> bool:
        if "model" not in self._body:
            return False
        try:
            delta = _decode_usual(data).choices[0].delta
        except ValueError:
            return False
        self.size += _LEAST_BYTES
        self._add_delta(delta, len(data))
        return True

    def add(self, event: Object, length: int) -> None:
        self.size += _LEAST_BYTES
        for choice in event.pop("choices", None) or ():
            delta = choice.pop("delta", None)
            self._add_delta((choice.get("message") if delta is None else delta) or {}, length)
            if "error" in choice:
                raise_errors_in(choice)
            if reason := choice.get("finish_reason"):
                raise_errors_in(event)
                raise_for_finish(reason)  # At once, since a gateway may add a "stop" of its own.
                if self._choice.get("finish_reason") != "length":
                    self._choice = choice
        if "model" not in self._body and event.get("model"):
            self._body["model"] = event["model"]
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self.is_closed = bool(self._choice)
            if usage.get("prompt_tokens") or "usage" not in self._body:  # Zeros may follow it.
                self._body["usage"] = usage
        if "error" in event or "base_resp" in event or event.get("object") == "error":
            raise_errors_in(event)

    def body(self) -> Object | None:
        if not self._choice:
            return None
        message = self._message | {name: _joined(pieces) for name, pieces in self._texts.items()}
        for block in message.get("thinking_blocks", ()):  # LiteLLM numbers them only in a stream.
            block.pop("index", None)
        if self._calls:
            for call in self._calls:
                # vLLM has streamed nothing where its plain reply has {}, and harnesses crash on it.
                call["function"]["arguments"] = "".join(call["function"]["arguments"]) or "{}"
            message["tool_calls"] = self._calls
        return self._body | {"choices": [self._choice | {"message": message}]}

    def _add_delta(self, delta: Object, length: int) -> None:
        for name, value in delta.items():
            if value is None:
                continue
            if name in _TEXTS:
                self._texts[name].append(value)
                self.size += len(value) if type(value) is str else length
            elif name == "tool_calls":
                for call in value:
                    self._add_call(call, length)
            elif name != "role":
                _merge(self._message, {name: value})
                self.size += length // 4

    def _add_call(self, delta: Object, length: int) -> None:
        index, function = delta.pop("index", None), delta.pop("function", None) or {}
        name, arguments = function.get("name"), function.get("arguments") or ""
        if type(arguments) is not str:
            arguments = json.dumps(arguments)
        call = self._call_at.get(index)
        if call is None or (name and _is_another(call, delta.get("id"), arguments)):
            call = {"type": "function", "function": {"name": "", "arguments": []}}
            self._calls.append(call)
            self._call_at[index] = self._call_at[None] = call
            self.size += length
        if name and name != call["function"]["name"]:  # Some repeat it in every piece.
            call["function"]["name"] += name
        call["function"]["arguments"].append(arguments)
        self.size += len(arguments)
        if delta:
            given = delta.pop("id", None)
            if given and "id" not in call:
                call["id"] = given
            _merge(call, delta)


class ResponseEvents:
    """The last event holds the whole response, so the deltas are not needed."""

    def __init__(self) -> None:
        self.size, self.is_over, self.is_closed = 0, False, False
        self._items: list[Object] = []
        self._body: Object | None = None

    def add_if_usual(self, data: bytes) -> bool:
        return False

    def add(self, event: Object, length: int) -> None:
        kind = event.get("type")
        self.size += length // 8 + _LEAST_BYTES
        if kind in _LAST_EVENTS:
            status = {"status": kind.removeprefix("response.").replace("done", "completed")}
            self._body = status | event["response"]
            self._body["output"] = self._body.get("output") or self._items  # Some send it once.
            self.is_over = self.is_closed = True
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
            self.size += length
        elif kind == "error" or "error" in event:
            raise_errors_in(event, {"error": kind == "error" and event})

    def body(self) -> Object | None:
        return self._body


def _is_another(call: Object, given_id: str | None, arguments: str) -> bool:
    """Gemini and Ollama have given each of a reply's calls the same index, or none."""
    if not call["function"]["name"]:
        return False
    so_far = "".join(call["function"]["arguments"])
    is_whole = bool(so_far) and ToolCall("", "", so_far).parsed() is not None
    if given_id and given_id != call.get("id"):
        return is_whole or not so_far or arguments.startswith("{")
    return is_whole and arguments.startswith("{")


def _joined(pieces: list[Any]) -> Any:
    try:
        return "".join(pieces)
    except TypeError:  # Mistral sends its reasoning as lists of parts, and then plain text.
        lists = ([{"type": "text", "text": p}] if type(p) is str else p for p in pieces if p)
        return [part for parts in lists for part in parts]


def _merge(whole: Object, delta: Mapping[str, Any]) -> None:
    for name, value in delta.items():
        if isinstance(value, dict):
            _merge(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            kept = whole.setdefault(name, [])
            for item in value:
                if name in _BLOCK_LISTS:
                    _add_block(kept, item)
                elif item not in kept:
                    kept.append(item)
        elif value or (value is not None and name not in whole):
            whole[name] = value


def _add_block(blocks: list[Object], piece: Object) -> None:
    """A signature comes after its text, and holds only for the whole of it."""
    last = blocks[-1] if blocks else {}
    field = next((name for name in _BLOCK_TEXTS if name in last), None)
    is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if not field or not is_same or last.get("signature"):
        blocks.append(piece)
        return
    text = piece.get(field) or ""
    is_repeated = piece.get("signature") and text == last[field]  # Some repeat it there.
    whole = (last[field] or "") + ("" if is_repeated else text)
    last |= {name: value for name, value in piece.items() if value} | {field: whole}
