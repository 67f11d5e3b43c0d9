"""A model that may overrule the rules' weights. Each of its replies is kept, and paid for once."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from redraft_core import prompts
from redraft_core.client import ChatClient
from redraft_core.console import progress, say
from redraft_core.contexts import ask_about
from redraft_core.errors import Failure, Rejected
from redraft_core.files import checksum, well_formed
from redraft_core.messages import Message, json_objects, shorten
from redraft_core.protocols import Reply, Request
from redraft_core.settings import REVIEWER, Endpoint
from redraft_core.together import for_each
from redraft_synth.dataset.chats import Chat
from redraft_synth.dataset.scrubbing import Scrubber

PROMPTS = prompts.Prompts(Path(__file__).with_name("prompts.yaml"))
AT_ONCE, LONGEST_PROMPT = 8, 200_000
_SETTLED = ("malformed", "held_a_secret", "no_reasoning", "failed_attempt")


class _Label(msgspec.Struct):
    turn: int
    useful: bool
    why: str = ""


class _Review(msgspec.Struct):
    key: str
    labels: list[_Label] | None
    """None if the reply could not be read."""


class Reviews:
    def __init__(self, endpoint: Endpoint, path: Path) -> None:
        self._endpoint, self._path = endpoint, path
        whole = path.read_bytes().rpartition(b"\n") if path.exists() else (b"",) * 3
        path.touch()
        os.truncate(path, len(whole[0] + whole[1]))
        stored = msgspec.json.Decoder(_Review).decode_lines(whole[0])
        self._labels = {review.key: review.labels for review in stored}

    async def collect(self, chats: Iterable[Chat]) -> None:
        refusals: list[str] = []
        async with ChatClient(self._endpoint) as client:
            await client.check()

            async def ask(role: str, request: Request) -> Reply:
                return await client.answer(request)

            async def review(chat: Chat) -> None:
                if chat.reasons and (key := self._key(chat)) not in self._labels:
                    self._labels[key], prompt = None, partial(_prompt, chat)
                    try:
                        said = await ask_about(ask, REVIEWER, prompt, LONGEST_PROMPT)
                        self._keep(key, _read(said))
                    except Rejected as refusal:
                        refusals.append(refusal.detail)
                advance()

            with progress("rows reviewed", None) as advance:
                await for_each(chats, review, AT_ONCE)
        if refusals and len(refusals) == len(self._labels):
            raise Failure("reviewer", f"it refused every row: {refusals[0]}")
        if refusals:
            say(f"Warning: the reviewer refused {len(refusals)} rows: {refusals[0]}")

    def _keep(self, key: str, labels: list[_Label] | None) -> None:
        self._labels[key] = labels
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(_Review(key, labels)) + b"\n")

    def apply(self, chat: Chat, scrubber: Scrubber) -> None:
        if not chat.reasons:
            return
        labels, supervised = self._labels[self._key(chat)], chat.supervised
        chat.counts["unreadable" if labels is None else "read"] += 1
        for label in labels or ():
            reason = chat.reasons.get(label.turn, _SETTLED[0])
            if reason not in _SETTLED and label.useful != (label.turn in supervised):
                verdict = "useful" if label.useful else "useless"
                chat.reasons[label.turn] = f"model_labelled_{verdict}: {scrubber.text(label.why)}"

    def _key(self, chat: Chat) -> str:
        return checksum([self._endpoint.model, _prompt(chat, LONGEST_PROMPT)])


def _prompt(chat: Chat, length: int) -> str:
    supervised, each = chat.supervised, max(200, 2 * length // len(chat.messages))
    turns = [
        (at, at in supervised, chat.reasons.get(at), shorten(_shown(message), each))
        for at, message in enumerate(chat.messages)
    ]
    return PROMPTS("review", transcript=shorten(PROMPTS("turns", turns=turns), length))


def _shown(message: Message) -> str:
    return prompts.PROMPTS("transcript", message=message)


def _read(said: str) -> list[_Label] | None:
    for found in reversed(list(json_objects(said))):
        with suppress(KeyError, ValueError):
            labels = msgspec.convert(found["changes"], list[_Label], strict=False)
            return [_Label(n.turn, n.useful, well_formed(n.why[:200])) for n in labels]
    return None
