"""Settings for a model server."""

from typing import Annotated

from pydantic import Field

from redraft_core.config import Settings

Port = Annotated[int, Field(ge=0, le=65535)]


class ServeSettings(Settings):
    port: Port = 8000
    """The port on 127.0.0.1. 0 takes a free one."""
    cache_tokens: Annotated[int, Field(ge=1024)] = 16384
    """Tokens that a batching server holds for all requests together, and so the longest one."""
