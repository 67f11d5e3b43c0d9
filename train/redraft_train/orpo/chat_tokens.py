"""A chat as token ids that only grow. What the policy sampled is never tokenised again."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import json, structs

from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message, Tool, from_openai
from redraft_train.base_models import base_config, load_tokenizer
from redraft_train.data.templating import chat_text, encode

_MARK = "REPLY-MARK-7c1e"


@dataclass(frozen=True)
class ChatTokens:
    tokenizer: Any
    template_kwargs: Mapping[str, Any]
    stops: Sequence[int]
    """The tokens that end a reply."""

    def opening(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        return encode(self.tokenizer, self._render(messages, tools))

    def bridge(self, messages: Sequence[Message], tools: Sequence[Tool], last: int) -> list[int]:
        """From the latest reply, whose `last` token this is, to the start of the next."""
        replies = [n for n, message in enumerate(messages) if message.role == "assistant"]
        first, latest = replies[0], replies[-1]
        calls = tuple(structs.replace(c, arguments="{}") for c in messages[latest].tool_calls)
        shown = [*messages[:first], Message("assistant", _MARK, "", calls), *messages[latest + 1 :]]
        _, end, rest = self._render(shown, tools).partition(_MARK)[2].partition(self._end)
        if not end:
            raise UsageError(
                f"The chat template does not end a reply with {self._end}, so ORPO cannot tell "
                "where one stops. Choose another base model."
            )
        return encode(self.tokenizer, rest if last in self.stops else end + rest)

    def read(self, prompt: list[int], sampled: list[int], tools: Sequence[Tool]) -> Message:
        """A reply that does not parse is its plain text."""
        from trl.chat_template_utils import parse_response

        if template := self.tokenizer.response_template:
            # A server casts arguments to their schema's types only where a call is all text.
            casts = tools and "xml-inline" in str(template)
            offered = [tool.to_openai() for tool in tools] if casts else None
            with suppress(RecursionError, UnicodeError):
                parsed = parse_response(self.tokenizer, sampled, prefix=prompt, tools=offered)
                message = from_openai(parsed | {"role": "assistant"})
                json.encode(message)  # Raises if the record could not store it.
                return message
        text = self.tokenizer.decode(sampled, skip_special_tokens=True)
        return from_openai({"role": "assistant", "content": text})

    @property
    def _end(self) -> str:
        return str(self.tokenizer.eos_token)

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        chat, offered = [m.to_template() for m in messages], [tool.to_openai() for tool in tools]
        return chat_text(
            self.tokenizer, self.template_kwargs, chat, offered, ask=True, place="An episode"
        )


def reading_tokenizer(base_model: str, needs_calls: bool) -> Any:
    """With the rules by which `transformers serve` reads that model's replies."""
    from transformers import AutoConfig
    from transformers.cli.serving.utils import get_response_template

    tokenizer = copy.copy(load_tokenizer(base_model))  # The random model's is shared.
    config = AutoConfig.for_model(base_config(base_model)["model_type"])
    tokenizer.response_template = get_response_template(tokenizer, config)
    if needs_calls and not tokenizer.response_template:
        raise UsageError(
            f"It is not known how {base_model} writes a tool call. Add a `response_template` to "
            "its tokenizer_config.json, or set rollouts.actions=reply."
        )
    return tokenizer
