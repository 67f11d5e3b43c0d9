"""Plans and runs the rollouts of several teachers, of which Redraft may serve some itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from redraft.agents import Opened, RunPlan, plan_batch, purse_for, run_batches
from redraft.wiring.own_server import OwnServer, RecipeServe
from redraft_core.costs.spending import SpendingMeter
from redraft_core.runner.batch import Batch

# Serving is imported where it is used, since most commands start sooner without it.
if TYPE_CHECKING:
    from redraft.served_runs import ServedRun


@dataclass
class Teaching:
    logs: Path
    _served: dict[Path, "ServedRun"] = field(default_factory=dict)

    def plan(self, work: RunPlan, tasks: Opened, folder: Path, teacher: OwnServer) -> Batch:
        if not teacher.checkpoint:
            return plan_batch(tasks, work.settings, folder, location=work.location)
        from redraft.served_runs import ServedRun
        from redraft.wiring.served import served_model
        from redraft_serving.server import check_serving

        serving = teacher.serve or RecipeServe()
        if not folder.joinpath("cases").exists():  # Before any weights are fetched.
            check_serving(teacher.checkpoint, serving)
        model = served_model(teacher.checkpoint, work.settings.model)
        run = ServedRun(model, serving, work, tasks, folder)
        self._served[folder] = run
        return run.batch()

    async def run(self, batches: Sequence[Batch], meter: SpendingMeter | None = None) -> None:
        if not self._served:
            return await run_batches(batches, meter)
        from redraft.served_runs import check_runs, serve_and_run

        meter, served = meter or purse_for(batches), self._served
        waiting = [served[b.folder] for b in batches if b.folder in served and b.unfinished()]
        check_runs(waiting)
        await run_batches([batch for batch in batches if batch.folder not in served], meter)
        return await serve_and_run(waiting, meter, self.logs)
