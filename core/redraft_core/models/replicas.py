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

SHUNNED_SECONDS = 30
T = TypeVar("T")


@dataclass(eq=False)
class Replica:
    url: str
    cases: int = 0
    served: int = 0
    """Cases so far, so that those that come one at a time take turns."""
    shunned_until: float = 0
    is_in_doubt: bool = False
    """It has failed, and what answers at its address next may be another model."""

    @property
    def is_shunned(self) -> bool:
        return time.monotonic() < self.shunned_until

    def shun(self, cause: object) -> None:
        if not self.is_in_doubt:
            notify(f"Warning: cases move off {self.url} until it answers again: {cause}")
        self.shunned_until, self.is_in_doubt = time.monotonic() + SHUNNED_SECONDS, True


_seats: ContextVar[dict["Replicas", Replica] | None] = ContextVar("seats", default=None)


@contextmanager
def one_case() -> Iterator[dict["Replicas", Replica]]:
    """The requests in here go to one replica of each model."""
    if (seats := _seats.get()) is not None:
        yield seats
        return
    token = _seats.set(seats := {})
    try:
        yield seats
    finally:
        _seats.reset(token)
        for replica in seats.values():
            replica.cases -= 1


class Replicas:
    def __init__(self, urls: Sequence[str]) -> None:
        self.all = [Replica(url) for url in urls]

    async def send(self, request: Callable[[Replica], Awaitable[T]]) -> T:
        """Moves on at once from one that fails, while there is another that has not."""
        if len(self.all) == 1:
            return await request(self.all[0])
        tried, first = set(), time.monotonic()
        with one_case() as seats:
            replica = seats.get(self) or self._seat(seats, self.all)
            while True:
                began = time.monotonic()
                try:
                    reply = await request(replica)
                except Refusal as refusal:
                    if not refusal.is_outage:
                        raise
                    replica.shun(refusal)
                    tried.add(replica)
                    others = [each for each in self.all if each not in tried]
                    replica = self._seat(seats, others or self.all)
                    if replica in tried or replica.is_shunned:
                        raise
                else:
                    if tried:  # If all fail, whoever retries excuses the time.
                        clock.excuse(began - first)
                    return reply

    def _seat(self, seats: dict["Replicas", Replica], among: Sequence[Replica]) -> Replica:
        if self in seats:
            seats[self].cases -= 1
        seats[self] = replica = min(among, key=lambda r: (r.is_shunned, r.cases, r.served))
        replica.cases += 1
        replica.served += 1
        return replica
