"""Messages to tokens, such that each supervised turn follows exactly the prompt a server builds.

Each turn is rendered the way a server would ask for it. Turns share a sequence only while one's
tokens are a prefix of the next one's prompt, so no template needs generation markers.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message
from redraft_core.store.dataset import Row
from redraft_train.data.templating import Chat, chat_text, encode

IGNORED = -100
_PROBE = "probe"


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
    """`turns` trained, and the `shortened_turns` among them. `refused_turns` never fit, and
    `early_ends` hold the end-of-turn token. Rewriting history costs `repeated_tokens`."""
    _encoded: dict[str, list[int]] = field(default_factory=dict, init=False)

    def examples(self, row: Row) -> Iterator[Example]:
        self._encoded.clear()
        chat = [self._for_template(message) for message in row.messages]
        example, dropped = Example(), 0
        for position in row.supervised:
            # It would teach a model to write past its own end.
            if (end := self.tokenizer.eos_token) and end in str(chat[position]):
                self.counts["early_ends"] += 1
                continue
            prompt, reply = self._encode(_shown(chat, position, dropped), chat[position], row)
            is_rewritten = not example.leads_to(prompt)
            if len(prompt) + len(reply) > self.max_length:
                cut = self._cut(chat, position, dropped, row)
                prompt, reply = self._encode(_shown(chat, position, cut), chat[position], row)
                if len(prompt) + len(reply) > self.max_length:
                    self.counts["refused_turns"] += 1
                    continue
                dropped = cut
            if not example.leads_to(prompt):
                yield example
                if is_rewritten:
                    self.counts["repeated_tokens"] += min(len(example.input_ids), len(prompt))
                example = Example()
            masked = 0
            if row.masks_empty_reasoning and not row.messages[position].reasoning:
                masked = self._empty_thinking(_shown(chat, position, dropped), reply, row)
            example.extend(prompt, reply, masked)
            self.counts.update(turns=1, shortened_turns=int(dropped > 0))
        if example.input_ids:
            yield example

    def _cut(self, chat: Chat, position: int, dropped: int, row: Row) -> int:
        """How many exchanges a new sequence drops: enough to fit the rest, or to be half empty.

        Dropping only what this turn needs would make a full-length sequence of every later turn.
        """

        def length(turn: int, cut: int) -> int:
            return sum(map(len, self._encode(_shown(chat, turn, cut), chat[turn], row)))

        def is_enough(cut: int) -> bool:
            holds_rest = length(row.supervised[-1], cut) <= self.max_length
            return length(position, cut) <= (self.max_length if holds_rest else half_full)

        # The exchange just before a turn always stays, since the turn answers it.
        most = max(dropped, sum(m["role"] == "assistant" for m in chat[:position]) - 1)
        half_full = (length(position, most) + self.max_length) // 2
        return bisect_left(range(most), True, lo=dropped, key=is_enough)

    def _empty_thinking(self, history: Chat, reply: list[int], row: Row) -> int:
        """How many tokens the template puts before the action of a turn without reasoning."""
        probe = {"role": "assistant", "content": _PROBE}
        before = self._text([*history, probe], row, ask=False).rpartition(_PROBE)[0]
        lead = before.removeprefix(self._text(history, row, ask=True))
        tokens = self._tokens(lead)
        pairs = enumerate(zip(tokens, reply, strict=False))
        return next((n for n, (expected, found) in pairs if expected != found), len(tokens))

    def _for_template(self, message: Message) -> dict[str, Any]:
        rendered = message.to_template()
        if self.drop_reasoning:
            rendered.pop("reasoning_content", None)
        return rendered

    def _encode(self, history: Chat, turn: dict[str, Any], row: Row) -> tuple[list[int], list[int]]:
        prompt = self._text(history, row, ask=True)
        whole = self._text([*history, turn], row, ask=False)
        if not whole.startswith(prompt):
            raise UsageError(
                f"{row.place}: the chat template writes this reply differently from how it asks "
                "for one. If thinking is off in template_kwargs, add --set drop_reasoning=true."
            )
        reply = whole[len(prompt) :].rstrip()  # A model stops at its end-of-turn token.
        if any(call["function"]["name"] not in reply for call in turn.get("tool_calls", ())):
            raise UsageError(
                f"{row.place} has tool calls, which this model's chat template leaves out. "
                "Make the data with `--actions reply`, or choose another base model."
            )
        if turn.get("reasoning_content", "") not in reply:
            raise UsageError(
                f"{row.place} has reasoning, which this model's chat template leaves out. Add "
                "--set drop_reasoning=true, or choose another base model."
            )
        return self._tokens_by_message(prompt), self._tokens(reply)

    def _tokens(self, text: str) -> list[int]:
        return encode(self.tokenizer, text)

    def _tokens_by_message(self, prompt: str) -> list[int]:
        """Each message once, or a row would cost the square of its length."""
        if not (end := self._boundary):
            return self._tokens(prompt)
        *messages, rest = prompt.split(end)
        tokens = []
        for message in messages:
            if message not in self._encoded:
                self._encoded[message] = self._tokens(message + end)
            tokens += self._encoded[message]
        return tokens + self._tokens(rest)

    @cached_property
    def _boundary(self) -> str | None:
        """The end-of-turn token, unless what follows it is tokenised differently on its own."""
        end: str | None = self.tokenizer.eos_token
        if not end or end not in self.tokenizer.get_added_vocab():
            return None
        before = self._tokens("a" + end)
        is_clean = all(
            self._tokens("a" + end + after) == before + self._tokens(after)
            for after in ("a", " a", "\na", end)
        )
        return end if is_clean else None

    def _text(self, chat: Chat, row: Row, ask: bool) -> str:
        return chat_text(self.tokenizer, self.template_kwargs, chat, row.tools, ask, row.place)


def _shown(chat: Chat, position: int, dropped: int) -> Chat:
    """The task, and the history before `position` without its `dropped` oldest exchanges."""
    replies = [n for n, message in enumerate(chat) if message["role"] == "assistant"]
    return chat[: replies[0]] + chat[replies[dropped] : position]
