"""Runs a problem's task on the loop, as an evaluation does."""

from contextlib import AsyncExitStack
from pathlib import Path

from redraft.solve.problem import Problem, Solution, best_of
from redraft.wiring.own_server import OwnServer
from redraft.wiring.sources import HIDDEN_LOGS, CommandWiring
from redraft_core.base.console import notify
from redraft_core.base.errors import Failure
from redraft_core.base.files import claim
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_core.store.run import MANIFEST
from redraft_tasks.family import TasksByTrack
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings


async def wired_batch(
    tracks: TasksByTrack, plan: RunPlan, server: OwnServer, run: Path, stack: AsyncExitStack
) -> Batch:
    """Any server that it starts is stopped when `stack` closes."""
    wiring = await stack.enter_async_context(CommandWiring(run / HIDDEN_LOGS, server.serve))
    agent = wiring.teacher(server, plan.settings.model, run)
    return wiring.batch(tracks, plan.settings, run, agent, plan)


async def solve_problem(
    problem: Problem, settings: RunSettings, server: OwnServer, run: Path
) -> Solution:
    with claim(run, MANIFEST):
        plan = await problem.plan(run, settings)
    async with AsyncExitStack() as stack:
        batch = await wired_batch(await plan.open(stack), plan, server, run, stack)
        try:
            await run_all([batch])
            if failed := batch.failed():
                raise Failure("cases", f"{len(failed)} did not finish. The same command resumes.")
        except BaseException:
            if (best := best_of(run)) and (kept := problem.keep(run, best)):
                notify(f"The best so far, from round {best.round_number}, is in {kept}.")
            raise
    with claim(run, MANIFEST):
        return await problem.conclude(run, best_of(run), settings)
