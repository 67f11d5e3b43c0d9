"""Messages to tokens, such that each supervised turn follows exactly the prompt a server builds.

Each turn is rendered the way a server would ask for it. Turns share a sequence only while one's
tokens are a prefix of the next one's prompt, so no template needs generation markers.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2

from redraft_core.dataset import Row
from redraft_core.errors import UsageError
from redraft_core.messages import Message

IGNORED = -100
_PROBE = "probe"
Chat = list[dict[str, Any]]


@dataclass
class Example:
    input_ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)

    def leads_to(self, prompt: Sequence[int]) -> bool:
        return prompt[: len(self.input_ids)] == self.input_ids

    def extend(self, prompt: list[int], reply: list[int], masked: int) -> None:
        """The reply's first `masked` tokens get no loss."""
        self.labels += [IGNORED] * (len(prompt) - len(self.input_ids) + masked) + reply[masked:]
        self.input_ids = prompt + reply


@dataclass
class Renderer:
    tokenizer: Any
    max_length: int
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    drop_reasoning: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    """`turns` trained, `shortened` ones among them, and those `refused` as too long."""

    def examples(self, row: Row) -> Iterator[Example]:
        chat = [self._for_template(message) for message in row.messages]
        # An over-long row keeps its task, and drops whole exchanges from the oldest on.
        replies = [n for n, message in enumerate(chat) if message["role"] == "assistant"]
        example, dropped = Example(), 0
        for position in row.supervised:
            # The exchange just before a turn always stays, since the turn answers it.
            for cut in range(dropped, max(1, replies.index(position))):
                shown = chat[: replies[0]] + chat[replies[cut] : position]
                prompt, reply = self._encode(shown, chat[position], row)
                if len(prompt) + len(reply) <= self.max_length:
                    break
            else:
                self.counts["refused"] += 1
                continue
            dropped = cut
            if not example.leads_to(prompt):
                yield example
                example = Example()
            is_masked = row.masks_empty_reasoning and not row.messages[position].reasoning
            example.extend(
                prompt, reply, self._empty_thinking(shown, reply, row) if is_masked else 0
            )
            self.counts.update(turns=1, shortened=int(dropped > 0))
        if example.input_ids:
            yield example

    def _empty_thinking(self, history: Chat, reply: list[int], row: Row) -> int:
        """How many tokens the template puts before the action of a turn without reasoning."""
        probe = {"role": "assistant", "content": _PROBE}
        before = self._text([*history, probe], row, ask=False).rpartition(_PROBE)[0]
        lead = before.removeprefix(self._text(history, row, ask=True))
        tokens = self.tokenizer.encode(lead, add_special_tokens=False)
        return next(
            (n for n, pair in enumerate(zip(tokens, reply, strict=False)) if pair[0] != pair[1]),
            len(tokens),
        )

    def _for_template(self, message: Message) -> dict[str, Any]:
        rendered = message.to_training()
        if self.drop_reasoning:
            rendered.pop("reasoning_content", None)
        for call, raw in zip(message.tool_calls, rendered.get("tool_calls", ()), strict=True):
            raw["function"]["arguments"] = call.parsed()
        return rendered

    def _encode(self, history: Chat, turn: dict[str, Any], row: Row) -> tuple[list[int], list[int]]:
        prompt = self._text(history, row, ask=True)
        whole = self._text([*history, turn], row, ask=False)
        if not whole.startswith(prompt):
            raise UsageError(
                f"{row.place}: the chat template writes this reply differently from how it asks "
                "for one. If thinking is off in template_kwargs, set drop_reasoning."
            )
        reply = whole[len(prompt) :].rstrip()  # A model stops at its end-of-turn token.
        if any(call["function"]["name"] not in reply for call in turn.get("tool_calls", ())):
            raise UsageError(
                f"{row.place} has tool calls, which this model's chat template leaves out. "
                "Make the data with `--actions reply`, or choose another base model."
            )
        if turn.get("reasoning_content", "") not in reply:
            raise UsageError(
                f"{row.place} has reasoning, which this model's chat template leaves out. "
                "Set drop_reasoning, or choose another base model."
            )
        encode = self.tokenizer.encode
        return encode(prompt, add_special_tokens=False), encode(reply, add_special_tokens=False)

    def _text(self, chat: Chat, row: Row, ask: bool) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                chat,
                tools=row.tools or None,
                add_generation_prompt=ask,
                tokenize=False,
                **self.template_kwargs,
            )
        except (jinja2.TemplateError, ValueError, TypeError, IndexError) as error:
            raise UsageError(f"{row.place}: the chat template refuses it: {error}") from None
        return text
