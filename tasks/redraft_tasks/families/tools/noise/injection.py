"""Injects faults into tool calls. Each draw follows from the seed and the calls before it."""

import json
import random
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redraft_core.settings.yaml_files import read_yaml
from redraft_core.store.outcomes import Action, Effect
from redraft_tasks.families.tools.environments.base import Environment, ToolResult, as_error
from redraft_tasks.families.tools.faults import CORRUPTIONS, LOST_REPLY, OUTAGE
from redraft_tasks.families.tools.folder import Call, ToolFolder, json_or_none
from redraft_tasks.families.tools.noise.fault_logs import is_failure

WORDINGS: dict[str, list[str]] = read_yaml(Path(__file__).with_name("wordings.yaml"))
_LOOKS_LIKE = {OUTAGE: "server_unavailable", LOST_REPLY: "timeout"}
_NUMBER = re.compile(r"(?<![\w.\\-])\d{1,15}(?![\w-])")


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


def corrupt(family: str, text: str, rng: random.Random) -> tuple[str, str]:
    """The family that was applied, which may be a fallback, and the text. JSON stays JSON."""
    value = json_or_none(text)
    if family == "wrong" and (numbers := list(_NUMBER.finditer(text))):
        number = rng.choice(numbers)
        false = int(number[0]) + rng.randint(1, max(3, int(number[0]) // 2))
        return family, f"{text[: number.start()]}{false}{text[number.end() :]}"
    if family in ("wrong", "incomplete") and text.strip():
        if _drop_part(value, rng):
            return "incomplete", json.dumps(value, ensure_ascii=False)
        return "incomplete", text[: len(text) // 2]
    family = "misleading" if family == "misleading" else "padded"
    added = rng.choice(WORDINGS[family])
    if isinstance(value, dict) and "notice" not in value:
        return family, json.dumps(value | {"notice": added}, ensure_ascii=False)
    return family, f"{text}\n{added}"


def _drop_part(value: Any, rng: random.Random) -> bool:
    """Delete one field or item, from within any envelope such as {"data": ...}. False if none."""
    if not isinstance(value, dict | list) or not value:
        return False
    if isinstance(value, list):
        del value[rng.randrange(len(value))]
        return True
    inner = [part for part in value.values() if isinstance(part, dict | list) and part]
    if inner:
        return _drop_part(rng.choice(inner), rng)
    del value[rng.choice(list(value))]
    return True
