"""What a role's tokens cost."""

from typing import NamedTuple

from redraft_core.protocols import Usage
from redraft_core.settings import AGENT, RULE_BASED, Endpoint, RunSettings


class Prices(NamedTuple):
    """Per million tokens."""

    fresh: float
    cached: float
    output: float

    def of(self, usage: Usage) -> float:
        prompt = max(0, usage.prompt - usage.cached) * self.fresh + usage.cached * self.cached
        return (prompt + usage.completion * self.output) / 1e6


FREE = Prices(0, 0, 0)


def prices_for(settings: RunSettings, role: str) -> Prices | None:
    own: Endpoint = settings.endpoints.get(role, settings)
    if own.model == RULE_BASED:
        return FREE
    is_unpriced = own.input_price is own.cached_price is own.output_price is None
    if is_unpriced and (own.model, own.base_url) == (settings.model, settings.base_url):
        own = settings
    if own.input_price is None or own.output_price is None:
        return None
    cached = own.input_price if own.cached_price is None else own.cached_price
    return Prices(own.input_price, cached, own.output_price)


def price_flags(role: str) -> str:
    prefix = "--" if role == AGENT else f"--roles.{role}."
    return f"{prefix}input-price and {prefix}output-price"
