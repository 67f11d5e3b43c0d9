"""Plays a task's solution under noise, and answers each fault with the recovery that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from redraft_core.store.outcomes import Action
from redraft_tasks.families.tools.folder import Call
from redraft_tasks.families.tools.noise.fitted import FittedNoise, wait_tool
from redraft_tasks.families.tools.noise.obstacles import DENIAL
from redraft_tasks.noise.faults import CORRUPTIONS

MOST_TRIES = 8


@dataclass
class ReferenceAgent:
    """It is told what each fault was, so it shows only that a recovery exists."""

    noise: FittedNoise
    actions: list[Action] = field(default_factory=list)
    granted: set[str] = field(default_factory=set)

    async def play(self, solution: Sequence[Call]) -> None:
        for call in solution:
            await self._carry_out(call)

    async def _carry_out(self, call: Call) -> None:
        for _ in range(MOST_TRIES):
            effect = (await self._make(call)).effect
            if effect.fault in (None, *CORRUPTIONS):
                return
            if effect.result is None:
                call = await self._recover(call)
                continue
            check = await self.noise.way_to_check(self.actions[:-1], call)
            if check and check[0] != call[0]:
                await self._carry_out(check)
            if not check or check[0] != call[0]:
                return

    async def _recover(self, call: Call) -> Call:
        """The call to make next."""
        tool, arguments = call
        obstacles = self.noise.obstacles(self.actions, self.granted)
        if not (obstacle := obstacles.in_the_way(call)):
            return call
        if obstacle.prefix:
            name = obstacle.argument
            return tool, arguments | {name: obstacle.prefix + arguments[name]}
        if obstacle.seconds:
            await self._make(
                (wait_tool(self.noise.folder.tools).name, {"seconds": obstacle.seconds})
            )
        elif obstacle.family == DENIAL:
            self.granted.add(tool)
        else:
            tool = obstacles.other_route(call) or tool
        return tool, arguments

    async def _make(self, call: Call) -> Action:
        _, effect = await self.noise.call(self.actions, call, self.granted)
        self.actions.append(Action(*call, effect))
        return self.actions[-1]
