"""Evaluates models on the same tasks, for `redraft eval`, `redraft.evaluate` and recipes."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_core.runner.sources import ModelSource
from redraft_eval.run.checks import check_like_earlier_models, check_services
from redraft_tasks.planning import RunPlan, Wiring, one_batch_each


class ComparedModel(NamedTuple):
    name: str
    """It names the model's subfolder."""
    source_for: Callable[[RunPlan], ModelSource]
    is_tuned: bool
    has_controls: bool = False
    """It also runs the plans' controls."""


async def evaluate(
    plans: Sequence[RunPlan], folder: Path, wiring: Wiring, models: Sequence[ComparedModel] = ()
) -> list[Path]:
    """Returns the runs. Without `models`, the plans' settings name the endpoint to evaluate."""
    async with AsyncExitStack() as stack:
        if not models:
            batches = await one_batch_each(plans, folder, "", wiring, stack)
            await run_all(batches)
            return [batch.folder for batch in batches]
        opened = [await plan.open(stack) for plan in plans]
        names = [model.name for model in models]
        order: dict[Batch, tuple[int, bool]] = {}
        unfinished = []
        for model in models:
            for number, (plan, tasks) in enumerate(zip(plans, opened, strict=True)):
                controls = plan.settings.control, *(plan.controls if model.has_controls else ())
                for control in dict.fromkeys(controls):
                    settings = plan.settings.as_control(control)
                    place = folder / "-".join(filter(None, [model.name, control])) / plan.name
                    batch = wiring.batch(tasks, settings, place, model.source_for(plan), plan)
                    if batch.unfinished():
                        check_like_earlier_models(batch.manifest, folder, plan.name, names)
                        unfinished.append((settings, tasks))
                    # Track by track, so that the models meet nearly the same web. A tuned one goes
                    # first, since it is the one that may not load.
                    order[batch] = number, not model.is_tuned
        await check_services(unfinished)
        await run_all(sorted(order, key=order.__getitem__))
        return [batch.folder for batch in order]
