"""Serves models in turn and evaluates each on the same tasks, for `eval` and for recipes."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft.agents import RunPlan, purse_for
from redraft.evaluation_checks import (
    check_like_earlier_models,
    check_services,
)
from redraft.served_runs import ServedRun, check_runs, serve_and_run
from redraft_core.base.files import checksum
from redraft_core.loop.settings import Control
from redraft_core.models.settings import Sampling
from redraft_serving.model import ServedModel
from redraft_serving.settings import ServeSettings


def served_alike(
    base: ServedModel, template_kwargs: Mapping[str, Any], sampling: Sampling
) -> ServedModel:
    """An untuned model under a tuned one's settings, which are then part of what was measured."""
    facts = [base.origin.weights, dict(template_kwargs), sampling.model_dump(exclude_none=True)]
    origin = structs.replace(base.origin, weights=checksum(facts))
    return replace(base, origin=origin, template_kwargs=template_kwargs, sampling=sampling)


async def evaluate_models(
    models: Sequence[ServedModel],
    workloads: Sequence[RunPlan],
    serving: ServeSettings,
    folder: Path,
    logs: Path,
    controlled: Collection[str] = (),
) -> list[Path]:
    """Returns the runs. Only the models named in `controlled` also run the workloads' controls."""
    async with AsyncExitStack() as stack:
        opened = [(work, await work.open(stack)) for work in workloads]
        runs = [
            ServedRun(
                model,
                work.serving or serving,
                replace(work, settings=work.settings.model_copy(update={"control": control})),
                tasks,
                folder / _arm(model.name, control) / work.name,
            )
            for model in models
            for work, tasks in opened
            for control in dict.fromkeys(
                [work.settings.control, *(work.controls if model.name in controlled else ())]
            )
        ]
        batches = [run.batch() for run in runs]
        meter, waiting = purse_for(batches), []
        for run, batch in zip(runs, batches, strict=True):
            if batch.unfinished():
                names = [model.name for model in models]
                check_like_earlier_models(batch.manifest, folder, run.work.name, names)
                waiting.append(run)
        # Track by track, so that the models meet nearly the same web. A tuned one goes first,
        # since it is the one that may not load.
        order = [work.name for work in workloads]
        waiting.sort(key=lambda run: (order.index(run.work.name), not run.model.is_tuned))
        check_runs(waiting)
        await check_services([(run.work.settings, run.tasks) for run in waiting])
        await serve_and_run(waiting, meter, logs)
        return [run.folder for run in runs]


def _arm(name: str, control: Control | None) -> str:
    return f"{name}-{control}" if control else name
