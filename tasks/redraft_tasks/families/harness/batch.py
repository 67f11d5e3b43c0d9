"""A run whose cases a harness plays, in place of the loop."""

import asyncio
import math
from collections.abc import Mapping
from functools import cached_property

import msgspec

from redraft_core.base.errors import Failure
from redraft_core.chat.replies import Model
from redraft_core.loop.loop import Loop
from redraft_core.runner.batch import Batch
from redraft_core.store.events import Ended
from redraft_core.store.record import replay
from redraft_core.store.run import Case, Result
from redraft_tasks.families.harness.catalogue import CALLS_AS_TEXT
from redraft_tasks.families.harness.process import PARTY
from redraft_tasks.families.harness.relay import Relay, calls_as_text
from redraft_tasks.families.harness.task import HarnessTask, Outcome


class HarnessBatch(Batch):
    @cached_property
    def _begun(self) -> dict[str, tuple[Case, "asyncio.Task[Result]"]]:
        """By folder."""
        return {}

    async def _run_case(self, case: Case, models: Mapping[str, Model]) -> Result:
        task = self.tasks[case.task]
        assert isinstance(task, HarnessTask)
        needed = str(case.folder.parents[1] / (task.needs or "") / case.folder.name)
        if task.needs and needed in self._begun:
            await self._begun[needed][1]
        work = asyncio.create_task(super()._run_case(case, models))
        self._begun[str(case.folder)] = case, work
        return await work

    async def _play(self, loop: Loop) -> None:
        await self._relay(loop)
        if count := calls_as_text(loop.state):
            loop.state.tallies[CALLS_AS_TEXT] = count

    async def _relay(self, loop: Loop) -> None:
        task, state, folder = loop.task, loop.state, loop.record.folder
        assert isinstance(task, HarnessTask)
        if state.rounds:
            if state.ending is None:
                loop.record.append(Ended(_outcome(state.rounds[0].candidate).ending))
            return
        memory = {}
        if task.needs:
            if not (rounds := replay(folder.parents[1] / task.needs / folder.name)[0].rounds):
                raise Failure(PARTY, f"{task.needs}, which fills its memory, has failed")
            memory = _outcome(rounds[0].candidate).memory
        loop.record.clock.start(math.inf)
        relay, seed = Relay(loop), self._begun[str(folder)][0].seed
        given = {"task": task.id, "category": task.category, "seed": seed, "memory": memory}
        relay.end(msgspec.convert(await task.harness.call("run", relay.respond, **given), Outcome))


def _outcome(candidate: str | None) -> Outcome:
    return msgspec.json.decode(candidate or "", type=Outcome)
