"""Injects faults into tool calls. Each draw follows from the seed and the calls before it."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from redraft_core.store.outcomes import Action, Effect
from redraft_tasks.families.tools.environments.base import Environment, ToolResult, as_error
from redraft_tasks.families.tools.folder import Call, ToolFolder
from redraft_tasks.families.tools.noise.fault_logs import is_failure
from redraft_tasks.noise.corruption import WORDINGS, corrupt
from redraft_tasks.noise.faults import CORRUPTIONS, LOST_REPLY, OUTAGE

_LOOKS_LIKE = {OUTAGE: "server_unavailable", LOST_REPLY: "timeout"}


@dataclass(frozen=True)
class Noise:
    """Any family hits any call, and a retry is a fresh draw, as in Agent-Reflex's released code."""

    chance: float
    weights: Mapping[str, float]
    folder: ToolFolder
    seed: str
    environment: Environment

    def executed(self, actions: Sequence[Action]) -> list[Action]:
        """The calls that ran, as the environment got them."""
        return [action for action in actions if action.effect.result is not None]

    def plain(self, earlier: Sequence[Action], arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the environment gets them."""
        return arguments

    def grant(self, actions: Sequence[Action], granted: Collection[str], words: str) -> str | None:
        """What the user answers, if the agent's words tell of a denial that still holds."""
        return None

    async def call(
        self, earlier: Sequence[Action], call: Call, granted: Collection[str] = ()
    ) -> tuple[str, Effect]:
        # Calls are counted per tool, so two policies meet the same faults while they act alike.
        tool = call[0]
        rng = random.Random(f"{self.seed} {tool} {sum(each.tool == tool for each in earlier)}")
        family = self._family(earlier, tool, rng)
        if family is None or family in CORRUPTIONS:
            return await self.run(earlier, call, family, rng)
        return await self.fail(earlier, call, family, family == LOST_REPLY, rng)

    async def run(
        self, earlier: Sequence[Action], call: Call, corruption: str | None, rng: random.Random
    ) -> tuple[str, Effect]:
        text, is_error, digest = await self._result(earlier, call)
        if corruption is None or is_error or is_failure(text):
            return text, Effect(digest)
        family, text = corrupt(corruption, text, rng)
        return text, Effect(digest, family)

    async def fail(
        self, earlier: Sequence[Action], call: Call, family: str, runs: bool, rng: random.Random
    ) -> tuple[str, Effect]:
        digest = (await self._result(earlier, call)).digest if runs else None
        message = rng.choice(WORDINGS[_LOOKS_LIKE.get(family, family)])
        return self.error(call[0], message), Effect(digest, family)

    def error(self, tool: str, message: str) -> str:
        return as_error(self.folder.spec, tool, message)

    async def _result(self, earlier: Sequence[Action], call: Call) -> ToolResult:
        tool, arguments = call
        ran = self.executed(earlier)
        return await self.environment.call(ran, tool, self.plain(earlier, arguments))

    def _family(self, earlier: Sequence[Action], tool: str, rng: random.Random) -> str | None:
        down = {each.tool for each in earlier if each.effect.fault == OUTAGE}
        if tool in down:
            return OUTAGE
        if rng.random() >= self.chance:
            return None
        (family,) = rng.choices(list(self.weights), list(self.weights.values()))
        groups = self.folder.spec.alternatives
        has_alternative = any(tool in group and {*group} - down - {tool} for group in groups)
        is_dead_end = family == OUTAGE and groups and not has_alternative
        return _LOOKS_LIKE[OUTAGE] if is_dead_end else family
