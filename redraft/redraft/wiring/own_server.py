"""What differs where a command starts the server itself."""

from typing import Annotated, Self

from pydantic import model_validator

from redraft_core.models.settings import refuse_endpoint_keys
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import Trait
from redraft_serving.settings import Port, ServeSettings


class OwnServeSettings(ServeSettings):
    port: Annotated[Port, Trait.OPERATIONAL] = 0
    """0 takes a free one."""


class OwnServer(Settings):
    """A teacher that Redraft serves itself."""

    checkpoint: Annotated[str | None, Trait.ADDED] = None
    """A checkpoint, a GGUF file or a Hugging Face model, in place of an endpoint."""
    serve: Annotated[OwnServeSettings | None, Trait.ADDED] = None
    """How a checkpoint is served."""

    @model_validator(mode="after")
    def _has_no_endpoint(self) -> Self:
        refuse_endpoint_keys(self)
        return self
