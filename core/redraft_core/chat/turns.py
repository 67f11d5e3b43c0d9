"""One message of a saved chat: its speaker, text, reasoning, calls and marks."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.base.nesting import decode_json
from redraft_core.chat.marks import Fields, LeftOut, filled, marks_in, one_of
from redraft_core.chat.messages import REASONING_FIELDS, ToolCall

_CALLERS = ("function_call", "tool_call")
_RESULTS = ("observation", "tool", "function", "function_response", "tool_response", "ipython")
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", *_CALLERS), "assistant"),
    **dict.fromkeys(_RESULTS, "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_THOUGHT, _TEXT, _CALL = range(3)
"""In the order in which a template writes them."""
_PARTS = {
    **dict.fromkeys(("reasoning", "thinking"), _THOUGHT),
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), _TEXT),
    "tool_call": _CALL,
}
_ARGUMENTS = ("arguments", "parameters", "args", "input")
_OPEN, _CLOSE = "<think>", "</think>"
_ENDS_A_THOUGHT = re.compile(r"""(?<![ `'"(])</think>|</think>\r?\n""")
"""A tag that closes reasoning, and not one that a sentence or a program only mentions."""


@dataclass
class Turn:
    role: str
    text: str = ""
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    call_id: str | None = None
    """Of the call that a tool's result answers."""
    marks: list[bool] = field(default_factory=list)
    is_bare_call: bool = False
    """The format stores a call as a separate message, which belongs to the reply before it."""

    @property
    def has_unclear_reasoning(self) -> bool:
        if len(set(self.thoughts)) > 1 or self.text.lstrip().startswith(_OPEN):
            return True
        before, closed, _ = self.text.rpartition(_CLOSE)
        # Without reasoning of its own, a template would take even a mention for the end of some.
        return bool(
            closed and (not self.thoughts or _OPEN in before or _ENDS_A_THOUGHT.search(self.text))
        )


def read_turn(raw: Fields) -> Turn:
    """Raises LeftOut and UsageError, or a built-in error if `raw` is no message."""
    fields = filled(raw)
    speaker = (fields.get("from") or fields["role"]).lower()
    if speaker not in _ROLES:
        raise UsageError(f"the speaker {speaker[:40]!r} is unknown.")
    turn = Turn(_ROLES[speaker], marks=marks_in(fields), is_bare_call=speaker in _CALLERS)
    if "tool_call_id" in fields:
        turn.call_id = str(fields["tool_call_id"])
    content = one_of(fields, "content", "value", "refusal")
    is_data = isinstance(content, dict | int | float) and turn.role == "tool"
    if is_data or (turn.is_bare_call and not isinstance(content, str)):
        content = json.dumps(content, ensure_ascii=False)
    turn.thoughts = [_read_parts(fields[key], turn) for key in REASONING_FIELDS if key in fields]
    turn.text = _read_parts(content or "", turn)
    if turn.role == "assistant":
        _take_think_block(turn)
    if turn.is_bare_call:
        _take_calls(turn)
    _add_calls(fields.get("tool_calls") or fields.get("function_call") or [], turn)
    turn.thoughts = [thought.strip() for thought in turn.thoughts if thought.strip()]
    is_hidden = fields.get("channel", "final") != "final" or fields.get("recipient", "all") != "all"
    if is_hidden or (turn.role != "assistant" and (turn.thoughts or turn.calls)):
        raise LeftOut("unsupported")
    if (turn.role == "user" and not turn.text.strip()) or (turn.role == "tool" and content is None):
        raise LeftOut("missing_text")
    return turn


def _read_parts(content: Any, turn: Turn) -> str:
    """Returns the text. All else is added to `turn`."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise UsageError(f"a message must hold text or a list of parts, not {content!r:.40}.")
    texts, last = {_THOUGHT: "", _TEXT: ""}, _THOUGHT
    for given in content:
        part = {"text": given} if isinstance(given, str) else filled(given)
        turn.marks += marks_in(part)
        kind = _PARTS.get(part.get("type", "thinking" if "thinking" in part else "text"))
        value = one_of(part, "text", "value", "thinking", "reasoning", "refusal")
        if kind is None or kind < last or value is None:
            raise LeftOut("unsupported")
        if (last := kind) == _CALL:
            _add_calls(value, turn)
        else:
            texts[kind] += _read_parts(value, turn)
    turn.thoughts.append(texts[_THOUGHT])
    return texts[_TEXT]


def _take_think_block(turn: Turn) -> None:
    """Its opening tag may be missing, since some templates write that for the model."""
    thought, closed, rest = turn.text.lstrip().partition(_CLOSE)
    if thought.startswith(_OPEN):
        thought = thought.removeprefix(_OPEN)
    elif turn.is_bare_call or not _ENDS_A_THOUGHT.search(thought + closed + rest[:2]):
        return
    if closed and _OPEN not in thought:
        turn.thoughts.append(thought)
        turn.text = rest.lstrip()


def _take_calls(turn: Turn) -> None:
    """The text is the calls' JSON, or holds each between tags."""
    text, turn.text = turn.text, ""
    if "<tool_call>" not in text or text.lstrip().startswith(("{", "[")):
        _add_calls(text, turn)
        return
    before, *tagged = text.split("<tool_call>")
    turn.text = before.strip()
    for call in tagged:
        _add_calls(call.strip().removesuffix("</tool_call>"), turn)


def _add_calls(given: Any, turn: Turn) -> None:
    try:
        calls = decode_json(given) if isinstance(given, str) else given
    except ValueError:
        raise LeftOut("broken_call") from None
    for raw in calls if isinstance(calls, list) else [calls]:
        if not isinstance(raw, dict):
            raise LeftOut("broken_call")
        outer = filled(raw)
        function = outer["function"] if isinstance(outer.get("function"), dict) else {}
        turn.calls.append(_call(outer | filled(function), str(outer.get("id", ""))))
        turn.marks += marks_in(outer)


def _call(fields: Fields, id: str) -> ToolCall:
    if "name" not in fields:
        raise LeftOut("broken_call")
    arguments = one_of(fields, *_ARGUMENTS)
    if arguments is None and (
        others := fields.keys() - {"id", "index", "type", "function", "name"}
    ):
        raise UsageError(f"a tool call has `{min(others)}`, and no `arguments`. Put it in those.")
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    call = ToolCall(id, str(fields["name"]), arguments)
    if call.parsed() is None:
        raise LeftOut("broken_call")
    return call
