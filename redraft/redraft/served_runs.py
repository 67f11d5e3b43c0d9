"""Runs whose model Redraft serves itself, for as long as they need it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from redraft.agents import Opened, RunPlan, plan_batch, run_batches
from redraft.evaluation_checks import check_requests, on_our_server
from redraft.track_defaults import with_whole_roles
from redraft.wiring.own_server import FREE
from redraft_core.base.console import notify
from redraft_core.base.errors import Failure
from redraft_core.costs.spending import SpendingMeter
from redraft_core.models.client import ChatClient
from redraft_core.models.origin import Origin
from redraft_core.models.settings import Endpoint, Sampling
from redraft_core.runner.batch import Batch
from redraft_serving.model import ServedModel
from redraft_serving.origin import layout_for, origin_under
from redraft_serving.server import serve
from redraft_serving.settings import ServeSettings
from redraft_tasks.settings import RunSettings

MOST_RESTARTS = 5
"""Of the server, for one model's turn."""


@dataclass(frozen=True)
class ServedRun:
    model: ServedModel
    serving: ServeSettings
    work: RunPlan
    tasks: Opened
    folder: Path

    def batch(self, base_url: str | None = None, origin: Origin | None = None) -> Batch:
        model, serving = self.model, self.serving
        address = {"base_url": base_url, "api_key_env": serving.server_key_env}
        settings = as_served(self.work.settings, model.name, address)
        origin = origin or origin_under(model, serving, layout_for(model, serving))
        return plan_batch(self.tasks, settings, self.folder, origin, self.work.location)


def as_served(settings: RunSettings, name: str, changes: Mapping[str, Any]) -> RunSettings:
    """With the served model as the agent, and in each role that names no other."""
    return with_whole_roles(settings.model_copy(update={"model": name, **FREE, **changes}))


def check_runs(runs: Sequence[ServedRun]) -> None:
    for run, *others in _turns(runs):
        settings = [each.work.settings for each in (run, *others)]
        check_requests(str(run.model.folder), run.model.template_kwargs, settings, run.serving)


async def serve_and_run(runs: Sequence[ServedRun], meter: SpendingMeter, logs: Path) -> None:
    """One server is up at a time, and none afterwards."""
    for turn in _turns(runs):
        await _serve_through_crashes(turn, meter, logs)


def _turns(runs: Sequence[ServedRun]) -> list[list[ServedRun]]:
    return [list(turn) for _, turn in groupby(runs, lambda run: (run.model, run.serving))]


async def _serve_through_crashes(
    turn: Sequence[ServedRun], meter: SpendingMeter, logs: Path
) -> None:
    for restarts in range(MOST_RESTARTS + 1):
        replies = meter.replies
        try:
            await _serve_once(turn, meter, logs)
            return
        except Failure as failure:
            if failure.party != "server" or meter.replies == replies or restarts == MOST_RESTARTS:
                raise
            notify(
                f"Warning: {failure}\nRestart {restarts + 1} of at most {MOST_RESTARTS} follows."
            )


async def _serve_once(turn: Sequence[ServedRun], meter: SpendingMeter, logs: Path) -> None:
    """The runs of a turn share their model and their server's settings."""
    meter.stop_if_empty()
    model, serving = _with_sampling(turn[0].model, [r.work.settings for r in turn]), turn[0].serving
    notify(f"Starting the server for {model.name}.")
    async with serve(model, serving, logs / f"serve-{model.name}.log") as server:
        key = serving.server_key_env
        endpoint = Endpoint(model=model.name, base_url=server.base_url, api_key_env=key)
        async with ChatClient(endpoint) as client:
            origin = await client.origin()
        batches = [run.batch(server.base_url, origin) for run in turn]
        await server.unless_it_crashes(run_batches(batches, meter))


def _with_sampling(model: ServedModel, runs: Sequence[RunSettings]) -> ServedModel:
    """Where all requests sample alike, the server can be set to just that."""
    endpoints = [each for settings in runs for each in on_our_server(settings)]
    if len({(each.temperature, each.top_p) for each in endpoints}) > 1:
        return model
    asked = endpoints[0].model_dump(include=set(Sampling.model_fields), exclude_none=True)
    is_fixed = not any(each.extra_body for each in endpoints)
    sampling = model.sampling.model_copy(update=asked)
    return replace(model, sampling=sampling, sampling_is_fixed=is_fixed)
