"""Serves models in turn and evaluates each on the same tasks, for `eval` and for recipes."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft.agents import Opened, Workload, plan_batch, purse_for, run_batches
from redraft.evaluation_checks import (
    check_like_earlier_models,
    check_requests,
    check_services,
    on_our_server,
)
from redraft.track_defaults import with_whole_roles
from redraft_core.batch import Batch
from redraft_core.client import ChatClient
from redraft_core.console import say
from redraft_core.errors import Failure
from redraft_core.files import checksum
from redraft_core.protocols import Origin
from redraft_core.settings import Control, Endpoint, RunSettings, Sampling
from redraft_core.spending import Purse
from redraft_serving.model import ServedModel
from redraft_serving.origin import layout_for, origin_under
from redraft_serving.server import serve
from redraft_serving.settings import ServeSettings

MOST_RESTARTS = 5
"""Of the server, for one model's turn."""
_FREE = {"input_price": 0, "cached_price": 0, "output_price": 0}


@dataclass(frozen=True)
class _Run:
    model: ServedModel
    serving: ServeSettings
    work: Workload
    tasks: Opened
    control: Control | None
    folder: Path

    def batch(self, base_url: str | None = None, origin: Origin | None = None) -> Batch:
        model, serving = self.model, self.serving
        arm = {"control": self.control, "base_url": base_url, "api_key_env": serving.server_key_env}
        settings = as_served(self.work.settings, model.name, arm)
        origin = origin or origin_under(model, serving, layout_for(model, serving))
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
            _Run(
                model,
                work.serving or serving,
                work,
                tasks,
                control,
                folder / _arm(model.name, control) / work.name,
            )
            for model in models
            for work, tasks in opened
            for control in dict.fromkeys(
                [work.settings.control, *(work.controls if model.name in controlled else ())]
            )
        ]
        batches = [run.batch() for run in runs]
        purse, waiting = purse_for(batches), []
        for run, batch in zip(runs, batches, strict=True):
            if batch.unfinished():
                names = [model.name for model in models]
                check_like_earlier_models(batch.manifest, folder, run.work.name, names)
                waiting.append(run)
        # Track by track, so that the models meet nearly the same web. A tuned one goes first,
        # since it is the one that may not load.
        waiting.sort(key=lambda run: (workloads.index(run.work), not run.model.is_tuned))
        turns = [list(turn) for _, turn in groupby(waiting, lambda run: (run.model, run.serving))]
        for turn in turns:
            model, settings = turn[0].model, [run.work.settings for run in turn]
            check_requests(str(model.folder), model.template_kwargs, settings, turn[0].serving)
        await check_services([(run.work.settings, run.tasks) for run in waiting])
        for turn in turns:
            await _serve_through_crashes(turn, purse, logs)
        return [run.folder for run in runs]


async def _serve_through_crashes(turn: Sequence[_Run], purse: Purse, logs: Path) -> None:
    for restarts in range(MOST_RESTARTS + 1):
        replies = purse.replies
        try:
            await _serve_and_run(turn, purse, logs)
            return
        except Failure as failure:
            if failure.party != "server" or purse.replies == replies or restarts == MOST_RESTARTS:
                raise
            say(f"Warning: {failure}\nRestart {restarts + 1} of at most {MOST_RESTARTS} follows.")


async def _serve_and_run(turn: Sequence[_Run], purse: Purse, logs: Path) -> None:
    """The runs of a turn share their model and their server's settings."""
    purse.stop_if_empty()
    model, serving = _with_sampling(turn[0].model, [r.work.settings for r in turn]), turn[0].serving
    say(f"Starting the server for {model.name}.")
    async with serve(model, serving, logs / f"serve-{model.name}.log") as server:
        key = serving.server_key_env
        endpoint = Endpoint(model=model.name, base_url=server.base_url, api_key_env=key)
        async with ChatClient(endpoint) as client:
            origin = await client.origin()
        batches = [run.batch(server.base_url, origin) for run in turn]
        await server.unless_it_crashes(run_batches(batches, purse))


def _with_sampling(model: ServedModel, runs: Sequence[RunSettings]) -> ServedModel:
    """Where all requests sample alike, the server can be set to just that."""
    endpoints = [each for settings in runs for each in on_our_server(settings)]
    if len({(each.temperature, each.top_p) for each in endpoints}) > 1:
        return model
    asked = endpoints[0].model_dump(include=set(Sampling.model_fields), exclude_none=True)
    is_fixed = not any(each.extra_body for each in endpoints)
    sampling = model.sampling.model_copy(update=asked)
    return replace(model, sampling=sampling, sampling_is_fixed=is_fixed)


def _arm(name: str, control: Control | None) -> str:
    return f"{name}-{control}" if control else name
