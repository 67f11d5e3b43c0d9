"""Runs teachers on tracks, for `synth rollouts` and for the stages that build on rollouts."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure
from redraft_core.base.files import refuse_changes
from redraft_core.costs.spending import SpendingMeter
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_core.runner.sources import ModelSource
from redraft_core.store.dataset import CARD
from redraft_tasks.planning import RunPlan, Wiring, one_batch_each


async def roll_out(
    plans: Mapping[str, Sequence[RunPlan]],
    served: Mapping[str, ModelSource | None],
    folder: Path,
    wiring: Wiring,
) -> None:
    """Both mappings are by teacher. Each teacher and track makes a run. All are checked first."""
    async with AsyncExitStack() as stack:
        batches = []
        for teacher, own in plans.items():
            batches += await one_batch_each(own, folder, teacher, wiring, stack, served[teacher])
        await run_all(batches)


async def complete(
    batches: Sequence[Batch],
    most_lost: float,
    dataset: Path | None,
    meter: SpendingMeter | None = None,
) -> None:
    """For a stage that builds on these rollouts. A case that always fails must not block it.

    If `dataset` was already made from them, failed cases stay as they are, and none may be added.
    """
    if dataset:
        for batch in batches:
            await batch.rebuild_results()
        if any(set(batch.unfinished()) - batch.failed() for batch in batches):
            refuse_changes(dataset, ["it was made from fewer rollouts"], f"its {CARD}")
        return
    await run_all(batches, meter)
    if any(batch.failed() for batch in batches):
        notify("Trying the failed rollouts again.")
        await run_all(batches, meter)
    lost, total = sum(len(b.failed()) for b in batches), sum(batch.size for batch in batches)
    said = f"{lost} of {counted(total, 'rollout')} failed twice"
    if lost > 1 and lost / total > most_lost:
        fix = (
            "The same command retries them. To go on without them, raise --max-lost-share (in a "
            "recipe, max_lost_share)."
        )
        raise Failure("cases", f"{said}. {fix}")
    if lost:
        notify(f"Warning: {said}, and are left out.")
