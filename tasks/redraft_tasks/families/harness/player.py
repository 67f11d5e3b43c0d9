"""Plays a run's cases through an official harness, in place of the loop."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from redraft_core.base.errors import Failure
from redraft_core.loop.loop import Loop
from redraft_core.store.events import Ended
from redraft_core.store.record import replay
from redraft_tasks.families.harness.catalogue import CALLS_AS_TEXT
from redraft_tasks.families.harness.noise import Noise
from redraft_tasks.families.harness.process import PARTY
from redraft_tasks.families.harness.relay import Relay, calls_as_text
from redraft_tasks.families.harness.task import HarnessTask, Outcome


class HarnessPlayer:
    def __init__(self) -> None:
        self._begun: dict[Path, asyncio.Task[None]] = {}

    async def __call__(self, loop: Loop) -> None:
        task = loop.task
        assert isinstance(task, HarnessTask)
        noise = replace(task.noise, seed=f"{task.noise.seed} {task.info.checksum} {loop.seed}")
        playing = asyncio.create_task(self._play(loop, task, noise))
        self._begun[loop.record.folder] = playing
        try:
            await playing
        finally:  # A failed case counts under what it met, too.
            loop.state.counters.update(noise.tallies(loop.state))
        if count := calls_as_text(loop.state):
            loop.state.counters[CALLS_AS_TEXT] = count

    async def _play(self, loop: Loop, task: HarnessTask, noise: Noise) -> None:
        state, folder = loop.state, loop.record.folder
        if state.rounds:
            if state.ending is None:
                loop.record.append(Ended(Outcome.read(state.rounds[0].candidate).ending))
            return
        memory = {}
        if task.needs:
            memory = await self._memory(folder.parents[1] / task.needs / folder.name)
        loop.record.clock.start(math.inf)
        relay = Relay(loop, noise, task.max_replies)
        returned = await task.harness.call(
            "run",
            relay.respond,
            task=task.info.id,
            category=task.category,
            seed=loop.seed,
            memory=memory,
            **task.options,
        )
        relay.end(msgspec.convert(returned, Outcome))

    async def _memory(self, earlier_case: Path) -> dict[str, str]:
        if earlier_case in self._begun:
            with suppress(Failure):
                await self._begun[earlier_case]
        if not (rounds := replay(earlier_case)[0].rounds):
            raise Failure(PARTY, f"{earlier_case.parent.name}, which fills its memory, has failed")
        return Outcome.read(rounds[0].candidate).memory
