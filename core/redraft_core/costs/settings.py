"""Prices other than those of tokens, and the spending cap."""

from pydantic import (
    NonNegativeFloat,
    PositiveInt,
)

from redraft_core.settings.base import Settings


class OtherPrices(Settings):
    search_price: NonNegativeFloat | None = None
    """The price of one search."""
    gpu_hour_price: NonNegativeFloat | None = None
    """The price of one GPU for an hour, for a model that you serve yourself."""
    gpu_count: PositiveInt | None = None
    """The GPUs that a run holds. Default: those of a server of Redraft's, and --gpu-ids."""
