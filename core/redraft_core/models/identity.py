"""Which model really answers at an address. Within a run, that may not change."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from redraft_core.base.errors import UsageError
from redraft_core.base.files import differences
from redraft_core.chat.replies import Model, Reply, Request
from redraft_core.models.origin import Origin, Serving

Facts = dict[str, str]
"""What a server says of its model: the name in its replies, and what it lists."""
NAME, WEIGHTS = "model", "weights"
CHECKPOINT_KEYS = WEIGHTS, *Serving("").defining()
"""What tells one checkpoint, as Redraft serves it, from another."""
TRUSTED_SECONDS = 10
"""How long a listing is believed. A server takes longer to start with other weights."""
_WEIGHT_KEYS = "n_params", "size", "n_vocab", "n_embd"
"""The keys of llama.cpp's `meta` that describe the weights, and not the server's settings."""


class Client(Protocol):
    async def listing(self) -> dict[str, Any]: ...

    async def origin(self) -> Origin | None: ...


@dataclass
class Server:
    facts: Facts
    client: Client

    @classmethod
    async def of(cls, client: Client, checked: Reply) -> Self:
        """`checked` is its reply to the check before a run."""
        return cls(_known({NAME: checked.model}) | await _listed(client), client)


def changes(before: Mapping[str, Facts], now: Mapping[str, Facts]) -> list[str]:
    """Both are by role. A fact that only one side has does not count as a change."""
    found = []
    for role, old in before.items():
        new = now.get(role, {})
        # A server of Redraft's may load the same weights from a new folder at each start.
        known = CHECKPOINT_KEYS if WEIGHTS in old and WEIGHTS in new else old
        keys = [key for key in known if key in old and key in new]
        found += differences(*({role: {key: side[key] for key in keys}} for side in (old, new)))
    return [f"at the endpoint, {change}" for change in found]


def facts_of(origin: Origin | None) -> Facts:
    """What is known of a checkpoint before its server starts."""
    if not (origin and origin.serving):
        return {}
    serving = {key: value or "none" for key, value in origin.serving.defining().items()}
    return _known({WEIGHTS: origin.weights, **serving, "stand_in": origin.stand_in})


class Watcher:
    """Checks that replies still come from the model that `facts` describe."""

    def __init__(
        self, role: str, server: Server, facts: Facts, save: Callable[[], None] = lambda: None
    ) -> None:
        """`facts` is updated in place from the server. `save` is called after any later update."""
        self._role, self._server, self._save = role, server, save
        self._facts = facts
        facts.update(server.facts)
        self._is_listed = bool(server.facts.keys() - {NAME})
        self._listed_at, self._asking = time.monotonic(), asyncio.Lock()

    async def check(self, reply: Reply) -> None:
        if self._is_listed:
            async with self._asking:
                if time.monotonic() - self._listed_at >= TRUSTED_SECONDS:
                    self._require(await _listed(self._server.client))
                    self._listed_at = time.monotonic()
        if reply.model and reply.model != self._facts.get(NAME):
            self._require({NAME: reply.model})
            self._facts[NAME] = reply.model
            self._save()

    def _require(self, now: Facts) -> None:
        if changed := changes({self._role: self._facts}, {self._role: now}):
            raise UsageError(
                f"Another model has begun to answer: {'; '.join(changed)}. Its reply is not "
                "recorded. With the first model back, the same command resumes. For the new one, "
                "use another --save-path."
            )


@dataclass
class Watched:
    model: Model
    watcher: Watcher

    async def answer(self, request: Request) -> Reply:
        await self.watcher.check(reply := await self.model.answer(request))
        return reply


async def _listed(client: Client) -> Facts:
    """From the model's entry in /v1/models."""
    if not (entry := await client.listing()):
        return {}
    origin = await client.origin()
    meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    said = {WEIGHTS: origin.weights if origin else None, "root": entry.get("root")}
    return _known(said | {key: meta.get(key) for key in _WEIGHT_KEYS})


def _known(said: Mapping[str, Any]) -> Facts:
    return {key: str(value) for key, value in said.items() if value}
