"""The prices of what is not a token."""

from typing import Annotated

from pydantic import NonNegativeFloat, PositiveInt

from redraft_core.models.settings import Endpoint, ModelSettings
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import Trait


class OtherPrices(Settings):
    search_price: Annotated[NonNegativeFloat | None, Trait.OPERATIONAL] = None
    """The price of one web search."""
    gpu_hour_price: Annotated[NonNegativeFloat | None, Trait.OPERATIONAL] = None
    """The price of one GPU for an hour, for a model that you serve yourself."""
    gpu_count: Annotated[PositiveInt | None, Trait.OPERATIONAL] = None
    """How many GPUs to charge `--gpu-hour-price` for. Default: those of the server that Redraft
    starts, and those of `--gpu-ids`."""


class CostSettings(ModelSettings, OtherPrices, Endpoint):
    @property
    def pays_for_searches(self) -> bool:
        return False

    @property
    def command_gpus(self) -> int:
        """How many GPUs the agent's commands hold."""
        return 0
