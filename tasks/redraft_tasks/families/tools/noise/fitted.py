"""Injects faults that fit the call, and that only the right recovery overcomes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from msgspec import structs

from redraft_core.base.prompts import fill
from redraft_core.chat.messages import Message, Tool, text_tool
from redraft_core.loop.task import BadCall
from redraft_core.store.outcomes import Action, Effect
from redraft_tasks.families.tools.environments.base import calls_of
from redraft_tasks.families.tools.folder import Call
from redraft_tasks.families.tools.noise.injection import Noise
from redraft_tasks.families.tools.noise.lost_replies import way_to_check
from redraft_tasks.families.tools.noise.obstacles import DENIAL, ERRORS, LASTING, Obstacles
from redraft_tasks.noise.faults import CORRUPTIONS, LOST_REPLY

UNCERTAIN = ("timeout", "execution_failure")
"""After these, half of all calls have taken effect."""
_TELLS_OF_A_DENIAL = re.compile(
    r"permi(ssion|t)|access|denied|forbid|authori[sz]|authentic|approv|credential|expired|"
    r"allow|privilege|\brights\b|\b(sign|log)(g?ed|g?ing)?( back)?[ -]?in\b|\b40[13]\b|"
    r"权限|授权|登录|批准|拒绝|无权|过期",
    re.IGNORECASE,
)


def wait_tool(tools: Sequence[Tool]) -> Tool:
    """No time passes for the environment, or for the run."""
    name = "wait"
    while any(tool.name == name for tool in tools):
        name += "_"
    return text_tool(name, ERRORS["wait"][0], seconds={"type": "integer"})


def grant_of(tool: str) -> str:
    return fill(ERRORS["granted"][0], tool=tool)


def granted_in(messages: Sequence[Message], tools: Sequence[Tool]) -> set[str]:
    said = [message.content for message in messages if message.role == "user"][1:]
    return {tool.name for tool in tools for text in said if text.startswith(grant_of(tool.name))}


@dataclass(frozen=True)
class FittedNoise(Noise):
    """It keeps no state: all follows from the actions so far, and so survives a resume."""

    def executed(self, actions: Sequence[Action]) -> list[Action]:
        return self._replay(actions)[1]

    def plain(self, earlier: Sequence[Action], arguments: dict[str, Any]) -> dict[str, Any]:
        return self.obstacles(earlier).plain(arguments)

    def obstacles(self, actions: Sequence[Action], granted: Collection[str] = ()) -> Obstacles:
        found = self._replay(actions)[0]
        found.granted = granted
        found.met = [
            each for each in found.met if each.family != DENIAL or {*each.tools}.isdisjoint(granted)
        ]
        return found

    def grant(self, actions: Sequence[Action], granted: Collection[str], words: str) -> str | None:
        denials = (each for each in self.obstacles(actions, granted).met if each.family == DENIAL)
        denied = {tool for each in denials for tool in each.tools}
        tool = next((each.tool for each in reversed(actions) if each.tool in denied), None)
        return grant_of(tool) if tool and _TELLS_OF_A_DENIAL.search(words) else None

    async def call(
        self, earlier: Sequence[Action], call: Call, granted: Collection[str] = ()
    ) -> tuple[str, Effect]:
        tool, arguments = call
        if tool == wait_tool(self.folder.tools).name:
            return f"Waited {_seconds(arguments):g} seconds.", Effect()
        obstacles = self.obstacles(earlier, granted)
        if obstacle := obstacles.in_the_way(call):
            return self.error(tool, obstacle.message(tool)), Effect(None, obstacle.family)
        count = sum(each.tool == tool for each in earlier)
        rng = Random(f"{self.seed} {tool} {count}")
        is_hit = rng.random() < self.chance and not _is_recovery(earlier, obstacles.same_job(tool))
        weights = dict(self.weights) if is_hit else {}
        while weights:
            (family,) = rng.choices(list(weights), list(weights.values()))
            del weights[family]
            if family in CORRUPTIONS:
                return await self.run(earlier, call, family, rng)
            if family in LASTING:
                if obstacle := obstacles.new(family, call, self._details(tool, count)):
                    return self.error(tool, obstacle.message(tool)), Effect(None, family)
            elif family != LOST_REPLY:
                runs = family in UNCERTAIN and rng.random() < 0.5
                runs = runs and bool(await self.way_to_check(earlier, call))
                return await self.fail(earlier, call, family, runs, rng)
            elif not self.environment.can_branch or await self.way_to_check(earlier, call):
                return await self.fail(earlier, call, family, True, rng)
        return await self.run(earlier, call, None, rng)

    async def way_to_check(self, earlier: Sequence[Action], call: Call) -> Call | None:
        if not self.environment.can_branch:
            return None
        ran, plain = calls_of(self.executed(earlier)), (call[0], self.plain(earlier, call[1]))
        return await way_to_check(self.environment, self.folder.tools, ran, plain)

    def _details(self, tool: str, count: int) -> Random:
        return Random(f"details {self.seed} {tool} {count}")

    def _replay(self, actions: Sequence[Action]) -> tuple[Obstacles, list[Action]]:
        """The obstacles that were met, and the calls that ran, as the environment got them."""
        obstacles, ran, counts = Obstacles(self.folder), [], Counter[str]()
        waiting = wait_tool(self.folder.tools).name
        for action in actions:
            tool, call, family = action.tool, (action.tool, action.arguments), action.effect.fault
            if tool == waiting:
                obstacles.wait(_seconds(action.arguments))
            elif action.effect.result is not None:
                ran.append(structs.replace(action, arguments=obstacles.plain(action.arguments)))
            elif family in LASTING and not any(
                each.family == family and each.blocks(*call) for each in obstacles.met
            ):
                found = obstacles.new(family, call, self._details(tool, counts[tool]))
                obstacles.met += [found] if found else []
            counts[tool] += 1
        return obstacles, ran


def _is_recovery(earlier: Sequence[Action], same_job: Collection[str]) -> bool:
    """The call after an error meets no new fault, so that the right recovery always works."""
    last = next((each for each in reversed(earlier) if each.tool in same_job), None)
    return bool(last and last.effect.fault and last.effect.fault not in CORRUPTIONS)


def _seconds(arguments: dict[str, Any]) -> float:
    try:
        if 0 <= (seconds := float(arguments["seconds"])) <= 1e9:
            return seconds
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise BadCall("Not run: `seconds` must be a number, such as 30.")
