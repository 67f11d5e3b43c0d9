"""The weights in training, as a model of the core loop."""

import asyncio
import queue
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redraft_core.base import clock
from redraft_core.base.files import checksum
from redraft_core.chat.replies import ContextOverflow, Reply, Request, Tokens, Usage
from redraft_core.chat.roles import AGENT
from redraft_core.store.trajectory import Trajectory
from redraft_train.orpo.chat_tokens import ChatTokens
from redraft_train.orpo.generation import Generate, SampleRequest

_QUIET_SECONDS = 0.25
"""A batch is sampled once no new request has come for this long."""


class Sampler:
    """Episodes run in another thread, where no time limit on a tool runs out during a batch."""

    def __init__(self) -> None:
        self._waiting = queue.SimpleQueue[tuple[SampleRequest, Future[list[int]]]]()

    async def sample(self, request: SampleRequest) -> list[int]:
        reply = Future[list[int]]()
        self._waiting.put((request, reply))
        with clock.stopped():
            return await asyncio.wrap_future(reply)

    def serve(self, generate: Generate, until: Future[Any]) -> None:
        while not until.done():
            batch = []
            with suppress(queue.Empty):
                while True:
                    batch.append(self._waiting.get(timeout=_QUIET_SECONDS))
            if batch := [each for each in batch if each[1].set_running_or_notify_cancel()]:
                requests, replies = zip(*batch, strict=True)
                for reply, sampled in zip(replies, generate(requests), strict=True):
                    reply.set_result(sampled)


def tokens_of(trajectory: Trajectory) -> list[Tokens]:
    replies = (call.reply for _, call in trajectory.calls if call.role == AGENT)
    return [reply.tokens for reply in replies if reply.tokens]


def joined(turns: Sequence[Tokens]) -> list[int]:
    return [token for each in turns for token in each.given + each.sampled]


def seed_from(*parts: object) -> int:
    return int(checksum(parts)[:12], 16)


@dataclass(frozen=True)
class Policy:
    """Of one episode, whose record holds the ids so far."""

    trajectory: Trajectory
    chat: ChatTokens
    sampler: Sampler
    max_length: int
    max_reply: int | None
    seed: str

    async def answer(self, request: Request) -> Reply:
        if earlier := tokens_of(self.trajectory):
            given = self.chat.bridge(request.messages, request.tools, earlier[-1].sampled[-1])
        else:
            given = self.chat.opening(request.messages, request.tools)
        prompt = joined(earlier) + given
        if (room := self.max_length - len(prompt)) < 1:
            raise ContextOverflow
        max_tokens = min(room, self.max_reply or room)
        seed = seed_from(self.seed, len(earlier))
        sampled = await self.sampler.sample(SampleRequest(prompt, max_tokens, seed))
        message = self.chat.read(prompt, sampled, request.tools)
        usage, is_cut_off = Usage(len(prompt), len(sampled)), sampled[-1] not in self.chat.stops
        return Reply(message, usage, is_cut_off, Tokens(given, sampled))
