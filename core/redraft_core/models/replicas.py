"""Shares cases among the servers of one model. A case stays with one, for its prefix cache."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from redraft_core.base import clock
from redraft_core.base.console import notify
from redraft_core.models.http import Refusal

SUSPENDED_SECONDS = 30
T = TypeVar("T")


@dataclass(eq=False)
class Replica:
    url: str
    cases: int = 0
    served: int = 0
    """Its cases so far. Cases that come one at a time then rotate among the replicas."""
    suspended_until: float = 0
    has_failed: bool = False
    """It has failed, and what answers at its address next may be another model."""

    @property
    def is_suspended(self) -> bool:
        return time.monotonic() < self.suspended_until

    def suspend(self, cause: object) -> None:
        if not self.has_failed:
            notify(f"Warning: cases move off {self.url} until it answers again: {cause}")
        self.suspended_until, self.has_failed = time.monotonic() + SUSPENDED_SECONDS, True


_assigned: ContextVar[dict["Replicas", Replica] | None] = ContextVar("assigned", default=None)


@contextmanager
def one_case() -> Iterator[dict["Replicas", Replica]]:
    """The requests in here go to one replica of each model."""
    if (assigned := _assigned.get()) is not None:
        yield assigned
        return
    token = _assigned.set(assigned := {})
    try:
        yield assigned
    finally:
        _assigned.reset(token)
        for replica in assigned.values():
            replica.cases -= 1


class Replicas:
    def __init__(self, urls: Sequence[str]) -> None:
        self.all = [Replica(url) for url in urls]

    def first_working(self) -> Replica:
        return min(self.all, key=lambda replica: replica.has_failed)

    async def send(self, request: Callable[[Replica], Awaitable[T]]) -> T:
        """Moves on at once from one that fails, while there is another that has not."""
        if len(self.all) == 1:
            return await request(self.all[0])
        tried, first = set(), time.monotonic()
        with one_case() as assigned:
            replica = assigned.get(self) or self._assign(assigned, self.all)
            while True:
                began = time.monotonic()
                try:
                    reply = await request(replica)
                except Refusal as refusal:
                    if not refusal.is_outage:
                        raise
                    replica.suspend(refusal)
                    tried.add(replica)
                    others = [each for each in self.all if each not in tried]
                    replica = self._assign(assigned, others or self.all)
                    if replica in tried or replica.is_suspended:
                        raise
                else:
                    if tried:  # The lost time is not the agent's. If all fail, Retrier deducts it.
                        clock.refund(began - first)
                    return reply

    def _assign(self, assigned: dict["Replicas", Replica], among: Sequence[Replica]) -> Replica:
        if self in assigned:
            assigned[self].cases -= 1
        assigned[self] = replica = min(among, key=lambda r: (r.is_suspended, r.cases, r.served))
        replica.cases += 1
        replica.served += 1
        return replica
