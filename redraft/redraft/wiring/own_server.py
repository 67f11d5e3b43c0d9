"""What differs where a command starts the server itself."""

from typing import Self

from pydantic import model_validator

from redraft_core.models.settings import Endpoint
from redraft_core.settings.base import Settings
from redraft_serving.settings import Port, ServeSettings

SERVED = Endpoint().model_dump(include={"model", "base_url", "api", "api_key_env"})
"""What is not the user's to set."""
FREE = {"input_price": 0, "cached_price": 0, "output_price": 0}


class RecipeServe(ServeSettings):
    port: Port = 0
    """0 takes a free one."""


class OwnServer(Settings):
    """A teacher that Redraft serves itself."""

    checkpoint: str | None = None
    """A checkpoint, a GGUF file or a Hugging Face model, in place of an endpoint."""
    serve: RecipeServe | None = None
    """How a checkpoint is served."""

    @model_validator(mode="after")
    def _has_no_endpoint(self) -> Self:
        for key, unset in SERVED.items() if self.checkpoint else ():
            if getattr(self, key, unset) != unset:
                raise ValueError(
                    f"{key} is for an endpoint that already runs, and checkpoint starts its own. "
                    "Set one of them to null."
                )
        return self
