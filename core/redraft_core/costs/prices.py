"""What tokens, searches and GPU hours cost."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from redraft_core.chat.replies import Usage
from redraft_core.chat.roles import AGENT
from redraft_core.costs.settings import CostSettings
from redraft_core.models.origin import Serving
from redraft_core.models.settings import Endpoint, ModelSettings, TokenPrices
from redraft_core.store.spent import Spent


class Prices(NamedTuple):
    """Per million tokens."""

    fresh: float
    cached: float
    output: float

    def of(self, usage: Usage) -> float:
        prompt = max(0, usage.prompt - usage.cached) * self.fresh + usage.cached * self.cached
        return (prompt + usage.completion * self.output) / 1e6


FREE = Prices(0, 0, 0)


def prices_for(settings: ModelSettings, role: str) -> Prices | None:
    own: Endpoint = settings.endpoints.get(role, settings)
    if own.is_rule_based:
        return FREE
    is_unpriced = own.input_price is own.cached_price is own.output_price is None
    if is_unpriced and (own.model, own.base_url) == (settings.model, settings.base_url):
        own = settings
    return prices_of(own)


def prices_of(own: TokenPrices) -> Prices | None:
    if own.input_price is None or own.output_price is None:
        return None
    cached = own.input_price if own.cached_price is None else own.cached_price
    return Prices(own.input_price, cached, own.output_price)


def price_flags(role: str) -> str:
    prefix = "--" if role == AGENT else f"--roles.{role}."
    return f"{prefix}input-price and {prefix}output-price"


@dataclass
class RunPrices:
    """A run's prices. The cases that run at once share its GPUs, as if these were never idle."""

    settings: CostSettings
    at_once: int = 1
    serving: Serving | None = None

    @cached_property
    def gpus(self) -> int:
        """How many the run holds, or 0 if that is unknown."""
        settings, serving = self.settings, self.serving
        # The run does not record how many GPUs the servers of other roles hold.
        serves_others = any(role.checkpoint for role in settings.roles.values())
        if settings.gpu_count or serves_others or not serving or serving.engine != "vllm":
            return settings.gpu_count or 0
        replicas = len(settings.addresses) or 1
        return replicas * serving.tensor_parallel * serving.data_parallel + settings.command_gpus

    def of(self, spent: Spent) -> float | None:
        """None if any part is unknown."""
        parts = self.parts(spent).values()
        return None if None in parts else sum(filter(None, parts))

    def measures(self, spent: Spent) -> tuple[int | None, float | None, float]:
        """Tokens, money and seconds."""
        return spent.tokens, self.of(spent), spent.seconds

    def parts(self, spent: Spent) -> dict[str, float | None]:
        """By role, and for `searches` and `gpus` where they cost anything."""
        settings, parts = self.settings, dict[str, float | None]()
        for role, usage in spent.usage.items():
            prices = self._prices(role)
            parts[role] = 0 if prices == FREE else prices.of(usage) if prices and usage else None
        if spent.searches and settings.pays_for_searches:
            price = settings.search_price
            parts["searches"] = None if price is None else price * spent.searches
        if settings.gpu_hour_price:
            hours = spent.machine_seconds / 3600 * self.gpus
            parts["gpus"] = hours * settings.gpu_hour_price if self.gpus else None
        return parts

    def lacking(self, spent: Spent) -> list[str]:
        """What would have to be given for `spent` to have a price."""
        flags = {"searches": "--search-price", "gpus": "--gpu-count"}
        return [
            flags.get(part)
            or (f"the {part}'s token counts" if self._prices(part) else price_flags(part))
            for part, cost in self.parts(spent).items()
            if cost is None
        ]

    def _prices(self, role: str) -> Prices | None:
        """Tokens from GPUs that are paid by the hour need no price of their own."""
        settings = self.settings
        is_ours = settings.endpoints.get(role, settings).base_url == settings.base_url
        return prices_for(settings, role) or (FREE if is_ours and settings.gpu_hour_price else None)
