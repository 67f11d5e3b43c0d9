"""Sandboxed tool calls a second, over whole episodes: resets, the loop, its record and grading.

The policy is the rule-based one, on all 180 built-in tasks. Only calls that reach the sandbox
count, so those that an injected fault stops do not.

    .venv/bin/python benchmarks/tools.py
"""

import asyncio
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from redraft.settings.tracks import track_settings
from redraft.wiring.sources import CommandWiring
from redraft_core.runner.run import run_all
from redraft_core.store.record import replay
from redraft_core.store.run import cases
from redraft_synth.admission.making import make_tasks
from redraft_synth.sources.builtin import builtin_drafts
from redraft_synth.sources.settings import TaskSettings
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.planning import track_plans
from redraft_tasks.settings import RunSettings

REPEATS = 3


async def measure(tasks, folder, noise):
    flags = {"model": "rule-based", "noise": noise, "seeds": 10, "split": "all"}
    (plan,) = track_plans({str(tasks): track_settings(str(tasks), flags, {}, "", False)})
    async with AsyncExitStack() as stack:
        batch = CommandWiring(folder).batch(await plan.open(stack), plan.settings, folder)
        began = time.monotonic()
        await run_all([batch])
        seconds = time.monotonic() - began
    actions = (a for case in cases(folder, batch.manifest) for a in replay(case.folder)[0].actions)
    return sum(action.effect.result is not None for action in actions), batch.size, seconds


async def main(home):
    settings = TaskSettings(environments="billing,rooms,warehouse")
    async with TaskResources(RunSettings()) as resources:
        await make_tasks(builtin_drafts(settings), resources, settings, home / "tasks")
    for noise in (0, 0.2):
        runs = [await measure(home / "tasks", home / f"{noise}-{n}", noise) for n in range(REPEATS)]
        (calls, episodes, _), seconds = runs[0], statistics.median(run[2] for run in runs)
        print(
            f"noise {noise}: {calls / seconds:,.0f} calls and {episodes / seconds:,.0f} episodes a "
            f"second ({calls:,} calls in {episodes:,} episodes; median of {REPEATS})"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
