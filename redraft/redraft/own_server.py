"""What differs where a command starts the server itself."""

from redraft_core.settings import Endpoint
from redraft_serving.settings import Port, ServeSettings

SERVED = Endpoint().model_dump(include={"model", "base_url", "api", "api_key_env"})
"""What is not the user's to set."""


class RecipeServe(ServeSettings):
    port: Port = 0
    """0 takes a free one."""
