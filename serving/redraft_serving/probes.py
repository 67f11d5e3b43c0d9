"""Tries a server's plumbing. Replies are forced, so the model's skill plays no part."""

import json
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
from redraft_serving.engines import transformers as transformers_engine
from redraft_serving.engines import vllm as vllm_engine
from redraft_serving.model import ServedModel
from redraft_serving.settings import Engine, ServeSettings

REQUEST_SECONDS = 900
"""The first request may wait for kernels to be compiled."""
_TOOL = text_tool("note", "Note a word, such as café.", "word", times={"type": "integer"})
_OLD_THOUGHT, _THOUGHT = "One note is missing.", "Two should do."


def _call(number: int, content: str, reasoning: str) -> Message:
    call = ToolCall(f"call0000{number}", "note", json.dumps({"word": "a <b>", "times": number}))
    return Message("assistant", content, reasoning, (call,), None, ("reasoning",))


_QUESTION = Message("user", "Note a word, such as café.")
_PLAIN = [_QUESTION, Message("assistant", "Done.", _THOUGHT)]
_WITH_TOOLS = [
    _QUESTION,
    _call(0, "", ""),
    Message("tool", "Noted.", tool_call_id="call00000"),
    Message("user", "Again."),
    _call(1, "Once more.", _OLD_THOUGHT),
    Message("tool", "Noted.\n", tool_call_id="call00001"),
    _call(2, "Here.", _THOUGHT),
]


class Probe(Struct, frozen=True):
    name: str
    status: Literal["ok", "not shown", "failed"]
    detail: str


class _Turn(Struct, frozen=True):
    """A chat's last turn, as the template writes it."""

    prompt: str
    prompt_ids: list[int]
    reply: str
    reply_ids: list[int]
    tag_ids: list[int]
    """The reply's tokens such as </think>."""


class NotShown(Exception):
    pass


class Failed(Exception):
    pass


@dataclass
class Prober:
    session: aiohttp.ClientSession
    address: str
    key: str
    model: ServedModel
    settings: ServeSettings
    engine: Engine

    def probes(self) -> dict[str, Callable[[], Awaitable[str]]]:
        probes: dict[str, Callable[[], Awaitable[str]]] = {
            "origin": self._origin,
            "prompt": self._prompt,
            "past reasoning": self._past_reasoning,
            "reasoning": self._reasoning,
            "tool call": self._tool_call,
        }
        probes |= {"adapter": self._adapter} if self.model.adapter else {}
        return probes | ({"release": self._release} if self.engine == "vllm" else {})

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

    async def _prompt(self) -> str:
        await self._compare(_PLAIN)
        compared = "The template's " + ("token ids" if self.engine == "vllm" else "token count")
        try:
            await self._compare(_WITH_TOOLS)
        except NotShown as reason:
            return f"{compared}, in a plain chat. {reason}"
        return f"{compared}, with and without tools, calls and results."

    async def _past_reasoning(self) -> str:
        if _OLD_THOUGHT not in (await self._render(_WITH_TOOLS)).prompt:
            raise NotShown("The chat template leaves it out.")
        bare = list(map(_unreasoned, _WITH_TOOLS))
        lengths = [(await self._chat(c))["usage"]["prompt_tokens"] for c in (_WITH_TOOLS, bare)]
        if lengths[0] <= lengths[1]:
            raise Failed("Reasoning that is sent back does not reach the prompt.")
        return f"Sent back, it added {lengths[0] - lengths[1]} tokens to the prompt."

    async def _reasoning(self) -> str:
        turn = await self._render(_PLAIN)
        if _THOUGHT not in turn.reply:
            raise NotShown("The chat template has none, or thinking is off.")
        if self.engine == "transformers":
            fields = self._forcing(turn)
        elif not vllm_engine.parsers(self.model, self.settings)[1]:
            raise NotShown("It stays in the reply's text. Name a --reasoning-parser.")
        else:
            # No grammar applies while the model thinks, so it can only be held to one token.
            words = [token for token in turn.reply_ids if token not in turn.tag_ids]
            fields = {"allowed_token_ids": [words[1]], "max_tokens": 2}  # The first may be blank.
        message = (await self._chat(_PLAIN, **fields))["choices"][0]["message"]
        if message.get("reasoning") or message.get("reasoning_content"):
            return "Forced thinking came back in its own field."
        if self.engine == "vllm" and not turn.reply.startswith(_THOUGHT):
            raise NotShown("This model opens its thinking itself, which vLLM cannot force.")
        if self.engine == "transformers":
            raise NotShown("It stays in the reply's text, where Redraft's client finds it.")
        raise Failed(f"Forced thinking came back as {message}. Check --reasoning-parser.")

    async def _tool_call(self) -> str:
        turn, wanted = await self._render(_WITH_TOOLS), _WITH_TOOLS[-1]
        if not turn.reply:  # With thinking off, a turn that reasons does not follow the prompt.
            turn = await self._render([*_WITH_TOOLS[:-1], _unreasoned(wanted)])
        if _TOOL.name not in turn.reply:
            raise NotShown("The chat template writes no calls.")
        if self.engine == "transformers":
            fields = self._forcing(turn)
        elif not vllm_engine.parsers(self.model, self.settings)[0]:
            raise NotShown("vLLM refuses requests with tools until a --tool-parser is named.")
        else:
            # Without reasoning in the reply, the grammar holds from the first token.
            fields = {"structured_outputs": {"choice": [turn.reply]}, "include_reasoning": False}
            fields |= {"tool_choice": "auto", "max_tokens": len(turn.reply.encode()) + 1}
            # The grammar would as well let a tag be spelled out, which a parser takes for text.
            fields["logit_bias"] = dict.fromkeys(turn.tag_ids, 100)
        got = from_openai((await self._chat(_WITH_TOOLS, **fields))["choices"][0]["message"])
        if _essence(got) == _essence(wanted):
            return "A forced call came back parsed, with its types and the text beside it."
        if self.engine == "transformers" and not got.tool_calls:
            raise NotShown("It stays in the reply's text, where Redraft's client finds Qwen's.")
        raise Failed(
            f"The forced reply {turn.reply!r} came back as {got.to_openai()}. "
            "Check --tool-parser and --reasoning-parser."
        )

    async def _adapter(self) -> str:
        if self.engine == "transformers":  # Otherwise it would not have started.
            return "Merging it changed the logits, as the server checked while loading."
        base, text = vllm_engine.base_name(self.model), (await self._render(_PLAIN)).prompt
        first, again, adapted = [
            await self._logprobs(name, text) for name in (base, base, self.model.name)
        ]
        noise, change = (
            max(abs(a - b) for a, b in zip(first, other, strict=True)) for other in (again, adapted)
        )
        if change <= 2 * noise:
            raise Failed("It does not change the base's log-probabilities. Serve the merged model.")
        return f"It moves log-probabilities by up to {change:.2g}, and repeating by {noise:.2g}."

    async def _release(self) -> str:
        version = (await self._ask("/version"))["version"]
        if version.partition("+")[0] != vllm_engine.RELEASE:
            raise NotShown(f"This is vLLM {version}. Redraft supports {vllm_engine.RELEASE}.")
        return f"vLLM {version}."

    async def _compare(self, chat: list[Message]) -> None:
        wanted = (await self._render(chat)).prompt_ids
        if self.engine == "vllm":
            served = (await self._chat(chat, return_token_ids=True))["prompt_token_ids"]
            count, is_equal = len(served), served == wanted
        else:
            count = (await self._chat(chat))["usage"]["prompt_tokens"]
            is_equal = count == len(wanted)
        if not is_equal:
            raise Failed(
                f"The server's prompt ({count} tokens) is not the chat template's ({len(wanted)}), "
                "so the model would not see what it was trained on."
            )

    def _forcing(self, turn: _Turn) -> dict[str, Any]:
        """For transformers, which can favour a token wherever given ones come before it."""
        if transformers_engine.is_batched(self.model):
            raise NotShown("transformers cannot force a reply while it batches.")
        ids, lead = turn.prompt_ids[-2:] + turn.reply_ids, len(turn.prompt_ids[-2:])
        biases = [[ids[: n + 1], 1e3 * n] for n in range(lead, len(ids))]
        forced = {"generation_config": json.dumps({"sequence_bias": biases})}
        return forced | {"max_tokens": len(turn.reply_ids)}

    async def _logprobs(self, name: str, text: str) -> list[float]:
        body = {"model": name, "prompt": text, "echo": True, "logprobs": 1, "max_tokens": 1}
        scored = (await self._ask("/v1/completions", body))["choices"][0]["logprobs"]
        return list(scored["token_logprobs"][1:-1])

    async def _render(self, chat: list[Message]) -> _Turn:
        body = {"messages": [message.to_template() for message in chat], "tools": _tools(chat)}
        try:
            turn = msgspec.convert(await self._ask(TEMPLATE_ROUTE, body), _Turn)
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
            body["tools"] = tools
            if self.engine == "vllm" and not vllm_engine.parsers(self.model, self.settings)[0]:
                body["tool_choice"] = "none"
        return await self._ask("/v1/chat/completions", body | fields)

    async def _ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        options: dict[str, Any] = {"json": body} if body else {}
        options["headers"] = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        url = self.address + route
        return json.loads(await send(self.session, url, REQUEST_SECONDS, self.key, **options))


def _tools(chat: list[Message]) -> list[dict[str, Any]] | None:
    return [_TOOL.to_openai()] if chat[-1].tool_calls else None


def _unreasoned(message: Message) -> Message:
    return msgspec.structs.replace(message, reasoning="")


def _essence(message: Message) -> object:
    return message.content.strip(), [(call.name, call.parsed()) for call in message.tool_calls]


def describe_probes(probes: list[Probe]) -> str:
    return "\n".join(f"{probe.status:<11}{probe.name:<16}{probe.detail}" for probe in probes)
