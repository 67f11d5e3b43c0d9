"""Where a role's replies come from: an endpoint, a checkpoint, a stand-in or a training."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from redraft_core.chat.replies import Model
from redraft_core.chat.roles import AGENT
from redraft_core.loop.calls import offered_tools
from redraft_core.loop.task import Task
from redraft_core.models.client import ChatClient
from redraft_core.models.identity import Server
from redraft_core.models.origin import Origin
from redraft_core.models.settings import Endpoint
from redraft_core.models.text_tools import TextTools
from redraft_core.runner.settings import BatchSettings
from redraft_core.runner.template_probes import check_agent
from redraft_core.store.run import Case
from redraft_core.store.trajectory import Trajectory


class Use(NamedTuple):
    """One role in one run."""

    role: str
    settings: BatchSettings
    task: Task | None = None
    """The chat template is checked for this task. Of a run's tasks, it is the most demanding."""
    writes_own_requests: bool = False
    """A harness plays the cases, so Redraft cannot change the format of their tool calls."""

    @property
    def endpoint(self) -> Endpoint:
        return self.settings.endpoints.get(self.role, self.settings)


@dataclass(frozen=True)
class Connection:
    model_for: Callable[[Case, Trajectory], Model]
    endpoint: Endpoint | None = None
    """Where the requests go, so that other machines can send theirs there too."""
    server: Server | None = None
    origin: Origin | None = None


class ModelSource(ABC):
    origin: Origin | None = None
    """What is known of the model before it is asked."""
    starts_a_server: bool = False

    async def check(self, uses: Sequence[Use]) -> None:
        """Raise UsageError for what would stop these uses. Is called before any server starts."""
        return

    @abstractmethod
    def open(self, use: Use) -> AbstractAsyncContextManager[Connection]: ...


class GivenModel(ModelSource):
    """A model in this process."""

    def __init__(self, model: Model, origin: Origin | None = None) -> None:
        self._model, self.origin = model, origin

    def open(self, use: Use) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(Connection(lambda *_: self._model))


class EndpointSource(ModelSource):
    """A server that already runs: the given one, or else the one in the role's settings."""

    def __init__(self, endpoint: Endpoint | None = None) -> None:
        self._endpoint = endpoint

    async def check(self, uses: Sequence[Use]) -> None:
        keys = set(Endpoint.model_fields)
        for use in {use.endpoint.model_dump_json(include=keys): use for use in uses}.values():
            async with ChatClient(self._endpoint or use.endpoint) as client:
                await client.check()

    @asynccontextmanager
    async def open(self, use: Use) -> AsyncIterator[Connection]:
        """The endpoint has answered one request with the run's fields."""
        endpoint = self._endpoint or use.endpoint
        async with ChatClient(endpoint) as client:
            if use.role != AGENT or use.task is None:
                server = await Server.of(client, await client.check())
                yield Connection(lambda *_: client, endpoint, server)
                return
            tools = list(offered_tools(use.task, use.settings).values())
            reply = await check_agent(client, tools, use.task, use.writes_own_requests)
            model = TextTools(client) if endpoint.tool_format == "text" else client
            server = await Server.of(client, reply)
            yield Connection(lambda *_: model, endpoint, server, await client.origin())


ENDPOINTS = EndpointSource()
