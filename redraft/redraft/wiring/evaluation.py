"""`redraft eval` and `redraft.evaluate` on tracks, with an endpoint or with checkpoints."""

from collections.abc import Sequence
from pathlib import Path

from redraft.wiring.sources import HIDDEN_LOGS, CommandWiring
from redraft_eval.run.evaluation import evaluate
from redraft_serving.settings import ServeSettings
from redraft_tasks.planning import RunPlan


async def evaluate_tracks(
    plans: Sequence[RunPlan], folder: Path, checkpoints: Sequence[str], serving: ServeSettings
) -> list[Path]:
    if checkpoints:
        from redraft.wiring.comparison import evaluate_checkpoints

        return await evaluate_checkpoints(checkpoints, plans, serving, folder)
    async with CommandWiring(folder / HIDDEN_LOGS, serving) as wiring:
        return await evaluate(plans, folder, wiring)
