"""A checkpoint as the model of any role in a run. Its server starts when a run first needs it."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.models.identity import facts_of
from redraft_core.models.settings import Endpoint, Sampling
from redraft_core.runner.sources import Connection, EndpointSource, ModelSource, Use
from redraft_serving.devices import split_cores
from redraft_serving.engines.base import Engine
from redraft_serving.layout import Layout
from redraft_serving.model import ServedModel
from redraft_serving.planning import engine_for, origin_under, plan_engine
from redraft_serving.server import Server, check_serving, serve
from redraft_serving.settings import ServeSettings
from redraft_tasks.settings import RunSettings


@contextmanager
def _flags_of_a_run() -> Iterator[None]:
    """A refusal names the flags of `redraft serve`, which every other command spells otherwise."""
    try:
        yield
    except UsageError as error:
        for flag in re.findall(r"--([a-z-]+)", str(error)):
            if (key := flag.replace("-", "_")) in ServeSettings.model_fields:
                raise UsageError(
                    f"{error}\nIn this command, the server's flags begin with `serve.`, as in "
                    f"--serve.{flag}. A recipe or a role has that as the key serve.{key}."
                ) from None
        raise


def check_for_a_run(checkpoint: str, settings: ServeSettings) -> Layout:
    with _flags_of_a_run():
        return check_serving(checkpoint, settings)


@dataclass
class _Running:
    model: ServedModel
    settings: ServeSettings
    server: Server
    stack: AsyncExitStack
    users: int = 0


@dataclass
class Servers:
    """A command's servers. One that no run uses stays up until another has to start."""

    logs: Path
    _running: list[_Running] = field(default_factory=list)

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            while self._running:
                stack.push_async_exit(self._running.pop().stack)

    @asynccontextmanager
    async def use(self, model: ServedModel, settings: ServeSettings) -> AsyncIterator[Server]:
        """If the server dies, the work under way stops at once, with a Failure."""
        running = await self._started(model, settings)
        running.users += 1
        try:
            async with running.server.watched():
                yield running.server
        finally:
            running.users -= 1

    async def _started(self, model: ServedModel, settings: ServeSettings) -> _Running:
        for each in self._running:
            is_up = each.server.process.returncode is None
            if is_up and (each.model, each.settings) == (model, settings):
                return each
        for idle in [each for each in self._running if not each.users]:
            self._running.remove(idle)
            await idle.stack.aclose()
        notify(f"Starting the server for {model.name}.")
        stack, log = AsyncExitStack(), self.logs / f"serve-{model.name}.log"
        with _flags_of_a_run():
            server = await stack.enter_async_context(serve(model, settings, log))
        self._running.append(running := _Running(model, settings, server, stack))
        return running


class CheckpointSource(ModelSource):
    starts_a_server = True

    def __init__(self, model: ServedModel, settings: ServeSettings, servers: Servers) -> None:
        self.model, self.settings, self._servers = model, settings, servers
        with _flags_of_a_run():
            self.engine = plan_engine(str(model.folder), settings)
        self.origin = origin_under(model, self.engine)
        self._requests: list[Endpoint] = []

    async def check(self, uses: Sequence[Use]) -> None:
        if not self._requests or self.settings.port == 0:  # A fixed port may be our own by now.
            check_requests(str(self.model.folder), self.model.template_kwargs, uses, self.settings)
        self._requests += [use.endpoint for use in uses]

    @asynccontextmanager
    async def open(self, use: Use) -> AsyncIterator[Connection]:
        model = _with_sampling(self.model, self._requests or [use.endpoint])
        async with self._servers.use(model, self.settings) as server:
            key = self.settings.server_key_env
            place = {"model": model.name, "base_url": server.base_url, "api_key_env": key}
            asked = use.endpoint.model_dump(include=set(Endpoint.model_fields))
            endpoint = Endpoint.parse(asked | place)
            async with EndpointSource(endpoint).open(use) as connection:
                if connection.server and getattr(use.endpoint, "checkpoint", None):
                    connection.server.facts |= facts_of(self.origin)
                yield connection


def _with_sampling(model: ServedModel, requests: Sequence[Endpoint]) -> ServedModel:
    """Where all requests sample alike, the server can be set to just that."""
    if len({(each.temperature, each.top_p) for each in requests}) > 1:
        return model
    asked = requests[0].model_dump(include=set(Sampling.model_fields), exclude_none=True)
    is_fixed = not any(each.extra_body for each in requests)
    sampling = model.sampling.model_copy(update=asked)
    return replace(model, sampling=sampling, sampling_is_fixed=is_fixed)


def check_side_by_side(engines: Mapping[str, Engine]) -> None:
    """Takes one role for each server that a run needs. vLLM fills its GPUs, unless told not to."""
    for (role, first), (other, second) in combinations(engines.items(), 2):
        if first.settings.port and first.settings.port == second.settings.port:
            raise UsageError(
                f"The servers of the {role} and the {other} need different ports. Change "
                f"roles.{role}.serve.port, or the other's."
            )
        taken = second.layout.gpus_in_use
        shared = [gpu.number for gpu in first.layout.gpus_in_use if gpu in taken]
        if shared and (first.fills_gpus() or second.fills_gpus()):
            raise UsageError(
                f"The servers of the {role} and the {other} would both take GPU {shared[0]}. Give "
                f"each its own, with serve.server_gpu_ids and roles.{role}.serve.server_gpu_ids."
            )


def check_requests(
    checkpoint: str, template_kwargs: Mapping[str, Any], uses: Sequence[Use], serving: ServeSettings
) -> None:
    """Raises UsageError unless the model can be served here for these runs. It needs no weights."""
    engine = engine_for(check_for_a_run(checkpoint, serving), serving)
    taken = {gpu.number for gpu in engine.layout.gpus_in_use}
    own_cores, other_cores = split_cores(engine)
    runs = [use.settings for use in uses if isinstance(use.settings, RunSettings)]
    if own_cores and any(run.cpus > len(other_cores) for run in runs):
        notify(
            f"Warning: the server leaves the agent's commands {counted(len(other_cores), 'core')}, "
            "and the brief and the report may name more. Lower --cpus or --serve.server-cores."
        )
    if shared := sorted(taken & {str(gpu) for run in runs for gpu in run.gpu_ids}):
        raise UsageError(
            f"The agent's commands would get GPU {shared[0]}, which the server fills. Keep the "
            "server to the others with --serve.server-gpu-ids (in a recipe, serve.server_gpu_ids)."
        )
    for use in uses:
        _check_fields(use.endpoint, template_kwargs, engine)


def _check_fields(endpoint: Endpoint, template_kwargs: Mapping[str, Any], engine: Engine) -> None:
    fields = {key: v for key, v in (endpoint.extra_body or {}).items() if v is not None}
    asked = fields.pop("chat_template_kwargs", {})
    for key in sorted(asked.keys() & template_kwargs.keys()):
        if asked[key] != template_kwargs[key]:
            raise UsageError(
                f"extra_body asks for the template's {key} to be {asked[key]!r}, and the model is "
                f"trained for {template_kwargs[key]!r}. Give it that value in extra_body's "
                "chat_template_kwargs."
            )
    engine.check_extra_body(fields)
    longest = engine.context_limit()
    if (endpoint.max_output_tokens or 0) >= longest:
        raise UsageError(
            f"max_output_tokens must be below the server's context of {longest} tokens. Lower it, "
            "or raise serve.context_length if the model takes more."
        )
