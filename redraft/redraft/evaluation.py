"""Serves models in turn and evaluates each on the same tasks, for `eval` and for recipes."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft.agents import Opened, Workload, plan_batch, purse_for, run_batches
from redraft.planning import with_whole_roles
from redraft_core.batch import Batch
from redraft_core.client import ChatClient
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.files import checksum
from redraft_core.settings import Control, Endpoint, RunSettings, Sampling
from redraft_serving.layout import Layout, plan_layout
from redraft_serving.model import ServedModel, architecture
from redraft_serving.server import check_serving, serve
from redraft_serving.settings import ServeSettings
from redraft_tasks.research.task import ResearchTask

_FREE = {"input_price": 0, "cached_price": 0, "output_price": 0}


@dataclass(frozen=True)
class _Run:
    model: ServedModel
    work: Workload
    tasks: Opened
    control: Control | None
    folder: Path

    def batch(self, serving: ServeSettings, base_url: str | None = None) -> Batch:
        arm = {"control": self.control, "base_url": base_url, "api_key_env": serving.server_key_env}
        settings = as_served(self.work.settings, self.model.name, arm)
        origin = self.model.origin_under(serving)
        return plan_batch(self.tasks, settings, self.folder, origin, self.work.location)


def as_served(settings: RunSettings, name: str, changes: Mapping[str, Any]) -> RunSettings:
    """With the served model as the agent, and in each role that names no other."""
    return with_whole_roles(settings.model_copy(update={"model": name, **_FREE, **changes}))


def served_alike(
    base: ServedModel, template_kwargs: Mapping[str, Any], sampling: Sampling
) -> ServedModel:
    """An untuned model under a tuned one's settings, which are then part of what was measured."""
    facts = [base.origin.weights, dict(template_kwargs), sampling.model_dump(exclude_none=True)]
    origin = structs.replace(base.origin, weights=checksum(facts))
    return replace(base, origin=origin, template_kwargs=template_kwargs, sampling=sampling)


async def evaluate_models(
    models: Sequence[ServedModel],
    workloads: Sequence[Workload],
    serving: ServeSettings,
    folder: Path,
    logs: Path,
    controlled: Collection[str] = (),
) -> list[Path]:
    """Returns the runs. Only the models named in `controlled` also run the workloads' controls."""
    async with AsyncExitStack() as stack:
        opened = [(work, await work.open(stack)) for work in workloads]
        runs = [
            _Run(model, work, tasks, control, folder / _arm(model.name, control) / work.name)
            for model in models
            for work, tasks in opened
            for control in dict.fromkeys(
                [work.settings.control, *(work.controls if model.name in controlled else ())]
            )
        ]
        batches = [run.batch(serving) for run in runs]
        purse = purse_for(batches)
        waiting = [run for run, batch in zip(runs, batches, strict=True) if batch.unfinished()]
        turns = [(m, own) for m in models if (own := [run for run in waiting if run.model is m])]
        for model, own in turns:
            settings = [run.work.settings for run in own]
            check_requests(str(model.folder), model.template_kwargs, settings, serving)
        await check_services([(run.work.settings, run.tasks) for run in waiting])
        for model, own in turns:
            purse.stop_if_empty()
            say(f"Starting the server for {model.name}.")
            served = _with_sampling(model, [run.work.settings for run in own])
            async with serve(served, serving, logs / f"serve-{model.name}.log") as server:
                batches = [run.batch(serving, server.base_url) for run in own]
                await server.unless_it_crashes(run_batches(batches, purse))
        return [run.folder for run in runs]


def check_requests(
    checkpoint: str,
    template_kwargs: Mapping[str, Any],
    runs: Sequence[RunSettings],
    serving: ServeSettings,
) -> None:
    """That the model can be served here, and could answer these runs. No weights are needed."""
    check_serving(checkpoint, serving)
    layout = plan_layout(*architecture(checkpoint), serving)
    taken = {gpu.number for gpu in layout.gpus[: layout.tensor_parallel * layout.data_parallel]}
    for settings in runs:
        if shared := sorted(taken & set(map(str, settings.gpus))):
            raise UsageError(
                f"The agent's commands would get GPU {shared[0]}, which the server fills. "
                "Keep the server to the others with serve.server_gpus."
            )
        for endpoint in _on_our_server(settings):
            _check_fields(endpoint, template_kwargs, layout, serving)


def _check_fields(
    endpoint: Endpoint, template_kwargs: Mapping[str, Any], layout: Layout, serving: ServeSettings
) -> None:
    fields = {key: v for key, v in (endpoint.extra_body or {}).items() if v is not None}
    asked = fields.pop("chat_template_kwargs", {})
    for key in sorted(asked.keys() & template_kwargs.keys()):
        if asked[key] != template_kwargs[key]:
            raise UsageError(
                f"extra_body asks for the template's {key} to be {asked[key]!r}, and the model is "
                f"trained for {template_kwargs[key]!r}. Set it alike in chat_template_kwargs there."
            )
    longest = layout.context_length or math.inf
    if layout.engine == "transformers":
        longest = min(longest, serving.context_length or serving.cache_tokens)
        if fields:
            raise UsageError(
                f"Without vLLM, the server refuses or ignores {', '.join(fields)}. "
                "Drop them with --extra-body '{}', or in a recipe with `extra_body: null`."
            )
    if (endpoint.max_output_tokens or 0) >= longest:
        raise UsageError(
            f"max_output_tokens must be below the server's context of {longest} tokens. Lower it, "
            "or raise serve.context_length if the model takes more."
        )


async def check_services(runs: Sequence[tuple[RunSettings, Opened]]) -> None:
    """Send one request to each judge, other outside model and search engine."""
    outside = {
        endpoint.model_dump_json(): endpoint
        for settings, _ in runs
        for endpoint in settings.roles.values()
        if endpoint.base_url and endpoint.model
    }
    for endpoint in outside.values():
        async with ChatClient(endpoint) as client:
            await client.check()
    engines = {
        (settings.search, settings.searxng_url): task.desk.sources.search
        for settings, tracks in runs
        for task, *_ in tracks.values()
        if isinstance(task, ResearchTask) and not settings.corpus
    }
    for engine in filter(None, engines.values()):
        await engine.search("water", False)


def _on_our_server(settings: RunSettings) -> list[Endpoint]:
    for role, endpoint in settings.roles.items():
        if bool(endpoint.model) != bool(endpoint.base_url):
            raise UsageError(
                f"The {role} needs both a model and a base_url, or neither to be the served model."
            )
    return [each for each in settings.endpoints.values() if not each.base_url]


def _with_sampling(model: ServedModel, runs: Sequence[RunSettings]) -> ServedModel:
    """Where all requests sample alike, the server can be set to just that."""
    endpoints = [each for settings in runs for each in _on_our_server(settings)]
    if len({(each.temperature, each.top_p) for each in endpoints}) > 1:
        return model
    asked = endpoints[0].model_dump(include=set(Sampling.model_fields), exclude_none=True)
    is_fixed = not any(each.extra_body for each in endpoints)
    sampling = model.sampling.model_copy(update=asked)
    return replace(model, sampling=sampling, sampling_is_fixed=is_fixed)


def _arm(name: str, control: Control | None) -> str:
    return f"{name}-{control}" if control else name
