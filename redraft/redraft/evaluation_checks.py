"""Finds, before a server starts, what would stop an evaluation or falsify it."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.request import getproxies

from redraft.agents import Opened
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import refuse_changes
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import Endpoint
from redraft_core.store.run import MANIFEST, Manifest, read_manifest
from redraft_eval.analysis.arms import unlike_conditions
from redraft_serving.devices import split_cores
from redraft_serving.layout import Layout
from redraft_serving.server import check_serving
from redraft_serving.settings import ServeSettings
from redraft_tasks.families.research.task import ResearchTask
from redraft_tasks.settings import RunSettings


def check_like_earlier_models(
    planned: Manifest, folder: Path, track: str, names: Collection[str]
) -> None:
    """The runs of the models in `names` are resumed, which has its own check."""
    for run in sorted(arm / track for arm in folder.glob("*")):
        if (run / MANIFEST).exists() and (other := read_manifest(run)).settings[
            "model"
        ] not in names:
            refuse_changes(run, unlike_conditions(other, planned))


def check_requests(
    checkpoint: str,
    template_kwargs: Mapping[str, Any],
    runs: Sequence[RunSettings],
    serving: ServeSettings,
) -> None:
    """That the model can be served here, and could answer these runs. No weights are needed."""
    layout = check_serving(checkpoint, serving)
    taken = {gpu.number for gpu in layout.gpus_in_use}
    own_cores, other_cores = split_cores(layout, serving)
    for settings in runs:
        if own_cores and settings.cpus > len(other_cores):
            notify(
                f"Warning: the server leaves the agent's commands {len(other_cores)} cores, and "
                "the brief and the report may name more. Lower --cpus or serve.server_cores."
            )
        if shared := sorted(taken & set(map(str, settings.gpu_ids))):
            raise UsageError(
                f"The agent's commands would get GPU {shared[0]}, which the server fills. "
                "Keep the server to the others with serve.server_gpu_ids."
            )
        for endpoint in on_our_server(settings):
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
    is_direct = any(settings.pages in ("direct", "jina") for settings, _ in runs)
    proxied = {"http", "https"} & (proxies := getproxies()).keys()
    if is_direct and len(proxied) == 1 and "all" not in proxies:
        notify(
            "Warning: only one of HTTP_PROXY and HTTPS_PROXY is set. Without a network, pages of "
            "the other kind would look dead to the agent."
        )
    engines = {
        (settings.search, settings.searxng_url): task.desk.sources.search
        for settings, tracks in runs
        for task, *_ in tracks.values()
        if isinstance(task, ResearchTask) and not settings.corpus
    }
    for engine in filter(None, engines.values()):
        await engine.search("water", False)


def on_our_server(settings: RunSettings) -> list[Endpoint]:
    for role, endpoint in settings.roles.items():
        is_the_agents = not endpoint.base_url and endpoint.model == settings.model
        if bool(endpoint.model) != bool(endpoint.base_url) and not is_the_agents:
            raise UsageError(
                f"The {role} needs both a model and a base_url, or neither to be the served model."
            )
    return [each for each in settings.endpoints.values() if not each.base_url]
