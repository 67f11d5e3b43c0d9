"""What differs where a command starts the server itself."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from redraft_core.models.settings import Servable, refuse_endpoint_keys
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import Trait
from redraft_serving.settings import Port, ServeSettings

SHARED_BY_ROLES = {"engine", "llama_program", "vllm_program", "host", "server_key_env"}


class OwnServeSettings(ServeSettings):
    port: Annotated[Port, Trait.OPERATIONAL] = 0
    """The port to listen on. 0 takes a free one."""


class OwnServer(Settings):
    """A teacher that Redraft serves itself."""

    checkpoint: Annotated[str | None, Trait.ADDED] = None
    """A checkpoint folder, GGUF file or Hugging Face model, which Redraft serves as the teacher. It
    takes the place of an endpoint."""
    serve: Annotated[OwnServeSettings | None, Trait.ADDED] = None
    """How that checkpoint is served, with the keys of the section `serve`."""

    def how_served(self) -> dict[str, Any]:
        """For --dry-run."""
        return self.model_dump(mode="json", include=set(OwnServer.model_fields))

    @model_validator(mode="after")
    def _has_no_endpoint(self) -> Self:
        refuse_endpoint_keys(self)
        return self


def serving_for(role: Servable, usual: ServeSettings | None) -> ServeSettings:
    """A role's server has its own settings, but runs on the engine of the command's own."""
    shared = usual.model_dump(include=SHARED_BY_ROLES, exclude_unset=True) if usual else {}
    own = {key.replace("-", "_"): value for key, value in (role.serve or {}).items()}
    return OwnServeSettings.parse(shared | own, f"The server of {role.checkpoint}")
