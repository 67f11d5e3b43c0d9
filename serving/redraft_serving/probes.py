"""Tests a server's prompts and parsers. Replies are forced, so the model's skill plays no part."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

import aiohttp
import msgspec
from msgspec import Struct

from redraft_core.chat.messages import Message, ToolCall, from_openai, text_tool
from redraft_core.models.apis.refusals import OVERFLOW
from redraft_core.models.client import listed_origin
from redraft_core.models.http import Refusal, send
from redraft_serving import TEMPLATE_ROUTE
from redraft_serving.model import ServedModel
from redraft_serving.settings import ServeSettings

REQUEST_SECONDS = 900
"""The first request may wait for kernels to be compiled."""
_TOOL = text_tool("note", "Note a word, such as café.", "word", times={"type": "integer"})
_OLD_THOUGHT, THOUGHT = "One note is missing.", "Two should do."


def _call(number: int, content: str, reasoning: str) -> Message:
    call = ToolCall(f"call0000{number}", "note", json.dumps({"word": "a <b>", "times": number}))
    return Message("assistant", content, reasoning, (call,), None, ("reasoning",))


_QUESTION = Message("user", "Note a word, such as café.")
PLAIN_CHAT = [_QUESTION, Message("assistant", "Done.", THOUGHT)]
_WITH_TOOLS = [
    _QUESTION,
    _call(0, "", ""),
    Message("tool", "Noted.", tool_call_id="call00000"),
    Message("user", "Again."),
    _call(1, "Once more.", _OLD_THOUGHT),
    Message("tool", "Noted.\n", tool_call_id="call00001"),
    _call(2, "Here.", THOUGHT),
]


class Probe(Struct, frozen=True):
    name: str
    status: Literal["ok", "not shown", "failed"]
    detail: str


class Turn(Struct, frozen=True):
    """A chat's last turn, as the template writes it."""

    prompt: str
    prompt_ids: list[int]
    reply: str
    reply_ids: list[int]
    tag_ids: list[int]
    """The reply's tokens such as </think>."""


class NotShown(Exception):
    """The probe can tell nothing here. The message says why."""


class Failed(Exception):
    """The probe found a fault."""


Probes = dict[str, Callable[[], Awaitable[str]]]


@dataclass
class Prober(ABC):
    session: aiohttp.ClientSession
    address: str
    key: str
    model: ServedModel
    settings: ServeSettings

    @abstractmethod
    def probes(self) -> Probes:
        """By name. Each returns what it found, or raises NotShown or Failed."""

    async def run(self) -> list[Probe]:
        results = []
        for name, probe in self.probes().items():
            try:
                results.append(Probe(name, "ok", await probe()))
            except NotShown as reason:
                results.append(Probe(name, "not shown", str(reason)))
            except (Failed, Refusal) as error:
                if isinstance(error, Refusal) and OVERFLOW.search(error.detail):
                    results.append(Probe(name, "not shown", "The context is too short for it."))
                else:
                    results.append(Probe(name, "failed", str(error)))
            except (ValueError, LookupError, TypeError) as error:
                results.append(Probe(name, "failed", f"The reply makes no sense: {error!r}."))
        return results

    async def _origin(self) -> str:
        listed = {model["id"]: model for model in (await self._ask("/v1/models"))["data"]}
        origin = listed_origin(listed.get(self.model.name, {}))
        if not origin or origin.weights != self.model.origin.weights:
            raise Failed("What answers on this port is not this checkpoint. Use another --port.")
        return f"Runs record the weights as {origin.weights}."

    async def _ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        options: dict[str, Any] = {"json": body} if body else {}
        options["headers"] = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        url = self.address + route
        return json.loads(await send(self.session, url, REQUEST_SECONDS, self.key, **options))


class MiddlewareProber(Prober):
    """For a server behind our middleware, which renders a chat as training does."""

    compared: str
    """What `_compare_prompt` can compare."""

    def probes(self) -> Probes:
        probes: Probes = {
            "origin": self._origin,
            "prompt": self._prompt,
            "past reasoning": self._past_reasoning,
            "reasoning": self._reasoning,
            "tool call": self._tool_call,
        }
        return probes | ({"adapter": self._adapter} if self.model.adapter else {})

    @abstractmethod
    async def _compare_prompt(self, chat: list[Message], wanted: list[int]) -> tuple[int, bool]:
        """The length of the server's prompt, and whether it matches the token ids `wanted`."""

    @abstractmethod
    def _forcing_reasoning(self, turn: Turn) -> dict[str, Any]:
        """The fields of a request that make the model think."""

    @abstractmethod
    def _forcing_call(self, turn: Turn) -> dict[str, Any]:
        """The fields of a request that make the model write this turn."""

    @abstractmethod
    def _allow_unparsed_reasoning(self, turn: Turn) -> None:
        """Raise NotShown if it is no fault that the thinking did not come back in its field."""

    @abstractmethod
    async def _adapter(self) -> str: ...

    def _allow_unparsed_call(self) -> None:
        """Raise NotShown if it is no fault that the call came back as text."""

    def _tool_fields(self) -> dict[str, Any]:
        """Further fields for any request with tools."""
        return {}

    async def _prompt(self) -> str:
        await self._compare(PLAIN_CHAT)
        compared = f"The template's {self.compared}"
        try:
            await self._compare(_WITH_TOOLS)
        except NotShown as reason:
            return f"{compared}, in a plain chat. {reason}"
        return f"{compared}, with and without tools, calls and results."

    async def _past_reasoning(self) -> str:
        if _OLD_THOUGHT not in (await self._render(_WITH_TOOLS)).prompt:
            raise NotShown("The chat template leaves it out.")
        bare = list(map(_without_reasoning, _WITH_TOOLS))
        lengths = [(await self._chat(c))["usage"]["prompt_tokens"] for c in (_WITH_TOOLS, bare)]
        if lengths[0] <= lengths[1]:
            raise Failed("Reasoning that is sent back does not reach the prompt.")
        return f"Sent back, it added {lengths[0] - lengths[1]} tokens to the prompt."

    async def _reasoning(self) -> str:
        turn = await self._render(PLAIN_CHAT)
        if THOUGHT not in turn.reply:
            raise NotShown("The chat template has none, or thinking is off.")
        fields = self._forcing_reasoning(turn)
        message = (await self._chat(PLAIN_CHAT, **fields))["choices"][0]["message"]
        if message.get("reasoning") or message.get("reasoning_content"):
            return "Forced thinking came back in its own field."
        self._allow_unparsed_reasoning(turn)
        raise Failed(f"Forced thinking came back as {message}. Check --reasoning-parser.")

    async def _tool_call(self) -> str:
        turn, wanted = await self._render(_WITH_TOOLS), _WITH_TOOLS[-1]
        if not turn.reply:  # With thinking off, a turn that reasons does not follow the prompt.
            turn = await self._render([*_WITH_TOOLS[:-1], _without_reasoning(wanted)])
        if _TOOL.name not in turn.reply:
            raise NotShown("The chat template writes no calls.")
        fields = self._forcing_call(turn)
        got = from_openai((await self._chat(_WITH_TOOLS, **fields))["choices"][0]["message"])
        if _text_and_calls(got) == _text_and_calls(wanted):
            return "A forced call came back parsed, with its types and the text beside it."
        if not got.tool_calls:
            self._allow_unparsed_call()
        raise Failed(
            f"The forced reply {turn.reply!r} came back as {got.to_openai()}. "
            "Check --tool-parser and --reasoning-parser."
        )

    async def _compare(self, chat: list[Message]) -> None:
        wanted = (await self._render(chat)).prompt_ids
        count, is_equal = await self._compare_prompt(chat, wanted)
        if not is_equal:
            raise Failed(
                f"The server's prompt ({count} tokens) is not the chat template's ({len(wanted)}), "
                "so the model would not see what it was trained on."
            )

    async def _render(self, chat: list[Message]) -> Turn:
        body = {"messages": [message.to_template() for message in chat], "tools": _tools(chat)}
        try:
            turn = msgspec.convert(await self._ask(TEMPLATE_ROUTE, body), Turn)
        except Refusal as refusal:
            if refusal.status == 400 and _tools(chat):
                raise NotShown(f"The chat template refuses tools: {refusal.detail}") from None
            raise
        if _tools(chat) and "times" not in turn.prompt:
            raise NotShown("The chat template has no tools.")
        return turn

    async def _chat(self, chat: list[Message], **fields: Any) -> Any:
        """Ask for the chat's last turn."""
        body = {"model": self.model.name, "max_tokens": 1, "temperature": 0}
        body["messages"] = [message.to_openai() for message in chat[:-1]]
        if tools := _tools(chat):
            body |= {"tools": tools, **self._tool_fields()}
        return await self._ask("/v1/chat/completions", body | fields)


def _tools(chat: list[Message]) -> list[dict[str, Any]] | None:
    return [_TOOL.to_openai()] if chat[-1].tool_calls else None


def _without_reasoning(message: Message) -> Message:
    return msgspec.structs.replace(message, reasoning="")


def _text_and_calls(message: Message) -> object:
    return message.content.strip(), [(call.name, call.parsed()) for call in message.tool_calls]


def describe_probes(probes: list[Probe]) -> str:
    return "\n".join(f"{probe.status:<11}{probe.name:<16}{probe.detail}" for probe in probes)
