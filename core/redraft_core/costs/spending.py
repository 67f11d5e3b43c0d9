"""What a command's model calls have cost, and the cap that stops them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.replies import Model, Reply, Request
from redraft_core.costs.prices import FREE, Prices, price_flags, prices_for
from redraft_core.models.settings import ModelSettings
from redraft_core.store.events import Replied
from redraft_core.store.record import EVENTS
from redraft_core.store.run import MANIFEST, cases, read_manifest
from redraft_core.store.spent import usage_of

_decoder = msgspec.json.Decoder(Replied)


class CapReached(Exception):
    """Stops a case before a call. It is no Failure, which a task might catch and record."""


class SpendingMeter:
    """The spending of several runs. Count them all before the first one starts."""

    def __init__(self, cap: float | None = None) -> None:
        self.cap = cap
        self.replies = 0
        """How many replies this command has received."""
        self._by_run: dict[Path, float] = defaultdict(float)

    def __str__(self) -> str:
        of_cap = "" if self.cap is None else f" of {_amount(self.cap)}"
        return f"{_amount(self.spent)}{of_cap} spent"

    @property
    def spent(self) -> float:
        """The total at the endpoints that have prices."""
        return sum(self._by_run.values())

    @property
    def is_at_cap(self) -> bool:
        return self.cap is not None and self.spent >= self.cap

    def count(self, folder: Path, settings: ModelSettings) -> None:
        """Take in what a run's records hold, at the present prices. A recount replaces the last."""
        lacking = [role for role in settings.endpoints if prices_for(settings, role) is None]
        if lacking and self.cap is not None:
            raise UsageError(
                "--spending-cap needs prices per million tokens, 0 for a free endpoint. "
                f"Set {'; '.join(map(price_flags, lacking))}."
            )
        self._by_run[folder] = 0
        if any(prices_for(settings, role) not in (None, FREE) for role in settings.endpoints):
            for call in _recorded_calls(folder):
                self.pay(folder, prices_for(settings, call.role), call.reply, call.role)

    def pay(
        self, folder: Path, prices: Prices | None, reply: Reply, role: str, flags: str = ""
    ) -> None:
        """`flags` names the flags that set these prices, if they are not a run's usual ones."""
        if prices and (usage := usage_of(reply)):
            self._by_run[folder] += prices.of(usage)
        elif prices != FREE and self.cap is not None:
            raise UsageError(
                f"The {role}'s endpoint reported no token usage, so --spending-cap cannot be kept. "
                "Remove the cap, or if the endpoint is free, set "
                f"{flags or price_flags(role)} to 0."
            )

    def add(self, folder: Path, spent: float, replies: int) -> None:
        """Adds what another process has spent on a run."""
        self._by_run[folder] += spent
        self.replies += replies

    def stop_if_at_cap(self) -> None:
        if self.is_at_cap:
            fix = "The same command with a higher --spending-cap resumes."
            raise Failure("spending cap", f"{self}. {fix}")


@dataclass
class Metered:
    """A model that charges each reply to the meter, and raises CapReached at the cap."""

    model: Model
    meter: SpendingMeter
    pay: Callable[[Reply], None]

    async def answer(self, request: Request) -> Reply:
        if self.meter.is_at_cap:
            raise CapReached
        reply = await self.model.answer(request)
        self.meter.replies += 1
        self.pay(reply)
        return reply


def _amount(value: float) -> str:
    return f"{value:,.2f}" if value >= 1 else f"{value:.3g}"


def _recorded_calls(folder: Path) -> Iterator[Replied]:
    if not (folder / MANIFEST).exists():
        return
    for case in cases(folder, read_manifest(folder)):
        with suppress(FileNotFoundError), (case.folder / EVENTS).open("rb") as file:
            for line in file:
                if line.startswith(b'{"event":"replied"'):
                    with suppress(ValueError):  # Replaying reports damage, and drops a torn line.
                        yield _decoder.decode(line)
