"""Runs one question on the loop, and reads its best answer from the record."""

from contextlib import AsyncExitStack
from pathlib import Path

from redraft.solve.problem import best_of
from redraft.solve.solving import wired_batch
from redraft.wiring.own_server import OwnServer
from redraft_core.base.errors import Failure, UsageError
from redraft_core.runner.run import run_all
from redraft_core.store.run import MANIFEST, read_manifest
from redraft_eval.run.checks import check_services
from redraft_tasks.families.research.asking.evidence import CheckedAnswer
from redraft_tasks.planning import RunPlan


async def research(plan: RunPlan, server: OwnServer, run: Path) -> None:
    async with AsyncExitStack() as stack:
        tracks = await plan.open(stack)
        ((task,),) = tracks.values()
        if (run / MANIFEST).exists() and read_manifest(run).tasks[0].source != task.info.source:
            raise UsageError(f"{run} holds the run of another question. Use another --save-path.")
        batch = await wired_batch(tracks, plan, server, run, stack)
        if batch.starts_a_server and batch.unfinished():
            await check_services([(plan.settings, tracks)])
        await run_all([batch])
        if batch.failed():
            raise Failure("cases", "the research did not finish. The same command resumes it.")


def best_answer(run: Path) -> CheckedAnswer | None:
    best = best_of(run)
    return CheckedAnswer.read(best.candidate) if best else None
