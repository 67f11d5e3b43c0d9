"""The file in which a user describes an MCP server. Task folders never hold its commands."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from redraft_core.base.errors import UsageError, require_extra
from redraft_core.models.settings import key_variable
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.yaml_files import read_yaml
from redraft_tasks.families.tools.settings import Split

Command = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...],
    BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given),
    Field(min_length=1),
]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,79}$")]
Variable = Annotated[str, AfterValidator(key_variable)]


class WrittenTask(Settings):
    """A task as a user or a teacher model writes it."""

    name: Name | None = None
    request: str
    checks: str
    solution: list[dict[str, Any]] | None = None
    split: Split | None = None


class Server(Settings):
    name: Name
    about: str = ""
    command: Command | None = None
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    api_key_env: Variable | None = None
    env: Annotated[tuple[Variable, ...], Commas] = ()
    reset: Command | None = None
    state: Command
    shared: bool = False
    seconds: PositiveFloat = 30
    volatile: re.Pattern[str] | None = None
    error: str = "Error executing tool {tool}: {message}"
    alternatives: tuple[tuple[str, ...], ...] = ()
    tasks: tuple[WrittenTask, ...] = ()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either `command`, which starts the server, or its `url`.")
        if (self.url or self.shared) and not self.reset:
            raise ValueError("episodes share this server's data, so it needs a `reset` command.")
        return self


def read_servers(paths: Sequence[Path]) -> dict[str, tuple[Server, Path]]:
    """The servers by name, each with the folder of its file."""
    servers: dict[str, tuple[Server, Path]] = {}
    for path in paths:
        require_extra("mcp", "MCP servers", "mcp")
        server = Server.parse(read_yaml(path), path)
        if server.name in servers:
            raise UsageError(f"{path}: another server is also named {server.name}.")
        servers[server.name] = server, path.absolute().parent
    return servers
