"""Tool use in plain messages, for a model whose chat template cannot hold it.

The markup is Hermes's, which most open models have learned. The record keeps structured calls.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from msgspec import structs

from redraft_core.base.files import well_formed
from redraft_core.base.prompts import Prompts
from redraft_core.chat.markup import with_recovered_calls
from redraft_core.chat.messages import Message, Tool, ToolCall
from redraft_core.chat.replies import Model, Reply, Request

PROMPTS = Prompts(Path(__file__).with_suffix(".yaml"))
_RESULT = "<tool_response>"
_START = re.compile(
    rf'(?<!`)(?:<tool_call>|<function=|{_RESULT}|(?:```\w*\s*)?\{{\s*"(?:name|arguments)")'
)
_GAP = re.compile(r"(?:[\s,]|```\w*)*+")
_AS_JSON = re.compile(r"(?:<tool_call>\s*)?(?:```\w*\s*)?(?=\{)")
_NAMED = re.compile(r'\{\s*"name":\s*"([\w-]+)",\s*"arguments"')
_CLOSING = re.compile(r"(?:\s*```(?!\w))?(?:\s*</tool_call>)?")
_AS_MARKUP = re.compile(
    rf"<tool_call>.*?(?:</tool_call>|(?={_RESULT})|\Z)|<function=.*?(?:</function>|(?={_RESULT})|\Z)",
    re.S,
)
_decoder = json.JSONDecoder(strict=False)  # Small models break lines inside a program's string.


@dataclass(frozen=True)
class TextTools:
    model: Model

    async def answer(self, request: Request) -> Reply:
        plain = Request(as_text(request.messages, request.tools), (), request.max_tokens)
        reply = await self.model.answer(plain)
        return _with_calls(reply, request.tools) if request.tools else reply


def as_text(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """With roles that alternate, as strict templates demand."""
    plain = [each for each in map(_plain, messages) if each.content.strip()]
    if tools:
        listed = (json.dumps(tool.to_openai(), ensure_ascii=False) for tool in tools)
        is_first = not plain or plain[0].role != "system"
        plain.insert(0 if is_first else 1, Message("system", PROMPTS("tools", tools=listed)))
    merged: list[Message] = []
    for message in plain:
        if merged and merged[-1].role == message.role:
            text = f"{merged.pop().content}\n\n{message.content}"
            merged.append(structs.replace(message, content=text))
        else:
            merged.append(message)
    return merged


def _plain(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"{_RESULT}\n{message.content}\n</tool_response>")
    if not message.tool_calls:
        return message
    text = "\n".join([message.content, *map(_markup, message.tool_calls)]).strip()
    return structs.replace(message, content=text, tool_calls=(), opaque=None)


def _markup(call: ToolCall) -> str:
    """A broken call goes back as it was written, or the refusal of it would make no sense."""
    if (arguments := call.parsed()) is None and call.arguments.startswith("<"):
        return call.arguments
    return _tagged(_json(call.name, call.arguments if arguments is None else arguments))


def _json(name: object, arguments: object) -> str:
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def _tagged(text: str) -> str:
    return f"<tool_call>\n{text}\n</tool_call>"


def _with_calls(reply: Reply, tools: Sequence[Tool]) -> Reply:
    said = reply.message
    words, calls, rest = _split(said.content, tools)
    text = "\n".join([words, *calls])
    message = with_recovered_calls(structs.replace(said, content=text), tools)
    if message != said and "items" in (opaque := said.opaque or {}):
        # The Responses API's own items still hold the text as it was.
        thoughts = [item for item in opaque["items"] if item["type"] == "reasoning"]
        message = structs.replace(message, opaque={"unsent": thoughts + opaque.get("unsent", [])})
    # The calls are whole if the limit fell on what came after them.
    is_whole = bool(message.tool_calls and rest.strip())
    return structs.replace(reply, message=message, cut_off=reply.cut_off and not is_whole)


def _split(text: str, tools: Sequence[Tool]) -> tuple[str, list[str], str]:
    """The words, the calls that follow them at once, and the rest.

    No server stops the model after its calls, so it may invent their results and act on those.
    """
    for start in islice(_START.finditer(text), 200):
        calls: list[str] = []
        at = start.start()
        while found := _call_at(text, at, tools):
            calls.append(found[0])
            gap = _GAP.match(text, found[1])
            at = gap.end() if gap else found[1]
        if calls or start[0] == _RESULT:
            return text[: start.start()], calls, text[at:]
    return text, [], ""


def _call_at(text: str, at: int, tools: Sequence[Tool]) -> tuple[str, int] | None:
    """A call's markup, tidied if it holds JSON, and its end.

    Tags may be missing, since servers drop those that are special tokens. Then it must name a tool.
    """
    if opening := _AS_JSON.match(text, at):
        with suppress(ValueError, RecursionError):
            found, end = _decoder.raw_decode(text, opening.end())
            name, given = found.pop("name", None), found.pop("arguments", None)
            given = found.pop("parameters", {}) if given is None else given
            is_known = any(tool.name == name for tool in tools)
            if not found and name and (is_known or "<tool_call>" in opening[0]):
                closing = _CLOSING.match(text, end)
                # Escaped, so that a tag inside an argument does not end the call.
                tidy = well_formed(_json(name, given)).replace("<", r"\u003c")
                return _tagged(tidy), closing.end() if closing else end
        named = _NAMED.match(text, opening.end())
        if named and "<tool_call>" not in opening[0] and any(t.name == named[1] for t in tools):
            broken = text[opening.end() :].partition(_RESULT)[0]  # So that the agent is told why.
            return f"<tool_call>\n{broken}", opening.end() + len(broken)
    markup = _AS_MARKUP.match(text, at)
    return (markup[0], markup.end()) if markup else None
