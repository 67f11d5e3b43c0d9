"""The simulated user: a model in the role `user`, or else a few rules. It never sees the checks."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from redraft_core.base.errors import Failure
from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Ask, ContextOverflow, Request
from redraft_core.chat.roles import USER
from redraft_core.store.trajectory import Turn
from redraft_tasks.noise.corruption import WORDINGS

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
MOST_ANSWERS = 4
DONE = "[[DONE]]"
# Something in quotes, or a word with a digit, or else a name.
_DETAILS = re.compile(r'"[^"\n]+"|[\w-]*\d(?:[\w:.-]*\w)?'), re.compile(r"(?<=[a-z,] )[A-Z]\w+")


@dataclass(frozen=True)
class User:
    kind: str
    request: str
    seed: str
    ask: Ask | None
    """None for the rule-based user."""

    async def open(self) -> str:
        if self.kind == "plain":
            return self.request
        if self.ask:
            return (await self._generate(self.ask, ())).replace(DONE, "").strip() or self.request
        rng = random.Random(self.seed)
        if self.kind == "digressive":
            return f"{self.request} {rng.choice(WORDINGS['small_talk'])}"
        details = next(filter(None, (list(d.finditer(self.request)) for d in _DETAILS)), None)
        if not details:
            return PROMPTS("vague", text=" ".join(self.request.split()[:3]) + "...")
        detail = rng.choice(details)
        before, after = self.request[: detail.start()], self.request[detail.end() :]
        if self.kind == "vague":
            return PROMPTS("vague", text=f"{before}(I forget){after}")
        first, second = rng.sample([detail[0], _altered(detail[0], rng)], 2)
        return PROMPTS("contradictory", text=before + first + after, first=first, second=second)

    async def answer(self, turns: Sequence[Turn], added: int = 0) -> str | None:
        """The next message, if any. `added` messages, grants and corrections, are no answers."""
        talk = list(_dialogue(turns))
        answers = sum(message.role == "user" for message in talk) - 1 - added
        if answers >= MOST_ANSWERS:
            return None
        if self.ask:
            text = await self._generate(self.ask, talk)
            return None if DONE in text else text
        is_asked = bool(re.search("[?\N{FULLWIDTH QUESTION MARK}]", talk[-1].content))
        if answers or (self.kind == "plain" and not is_asked):
            return None
        small_talk = random.Random(self.seed + "again").choice(WORDINGS["small_talk"])
        return PROMPTS("restated", kind=self.kind, request=self.request, small_talk=small_talk)

    async def _generate(self, ask: Ask, talk: Sequence[Message]) -> str:
        prompt = PROMPTS("user", kind=self.kind, request=self.request, talk=talk, done=DONE)
        try:
            reply = await ask(USER, Request([Message("user", prompt)]))
        except ContextOverflow:
            raise Failure(USER, "the conversation does not fit its context") from None
        if reply.cut_off or not reply.message.content.strip():
            raise Failure(USER, "its reply was empty or cut off. Raise its max_output_tokens")
        return reply.message.content.strip()


def _dialogue(turns: Sequence[Turn]) -> Iterator[Message]:
    """What the user saw: no tool calls, cut-off or empty replies, or the reminders after those."""
    for before, turn in pairwise(turns):  # The first is the system message.
        message = turn.message
        is_reminder = message.role == "user" and _is_undelivered(before)
        is_words = message.role in ("user", "assistant") and not message.tool_calls
        if is_words and not is_reminder and not _is_undelivered(turn):
            yield message


def _is_undelivered(turn: Turn) -> bool:
    message = turn.message
    is_plain_reply = message.role == "assistant" and not message.tool_calls
    return is_plain_reply and (turn.cut_off or not message.content.strip())


def _altered(detail: str, rng: random.Random) -> str:
    if not (digits := list(re.finditer(r"\d", detail))):
        return re.sub(r"\w+", lambda word: word[0] + "s", detail, count=1)
    last = digits[-1]
    other = rng.choice([digit for digit in "123456789" if digit != last[0]])
    return detail[: last.start()] + other + detail[last.end() :]
