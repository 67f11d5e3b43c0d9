"""Redraft's own noise over a harness. It alters requests on their way to the agent and the user.

The harness never learns of it, so its record, its judge and its grade are of what really happened.
"""

import json
import random
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from redraft_core.base.files import checksum
from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import ToolCall, from_openai
from redraft_core.store.outcomes import Effect
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.families.harness.process import Object
from redraft_tasks.families.harness.settings import HarnessTrackSettings
from redraft_tasks.noise.corruption import WORDINGS, corrupt
from redraft_tasks.noise.faults import FAULT_PREFIX, LOST_REPLY, USER_PREFIX, fault_weights
from redraft_tasks.noise.settings import WITH_FAULTS, WITH_USERS, Condition

PROMPTS = Prompts(Path(__file__).with_name("user_noise.yaml"))
_ERROR = "Error: "
"""How both harnesses begin a tool's error."""


@dataclass(frozen=True)
class Noise:
    """Each draw follows from `seed` and the conversation before it, so nothing needs storing."""

    seed: str = ""
    chance: float = 0
    weights: Mapping[str, float] = field(default_factory=dict)
    users: Sequence[str] = ()
    language: str = "english"

    @classmethod
    def under(cls, condition: Condition, settings: HarnessTrackSettings, language: str) -> Self:
        chance = settings.noise if condition in WITH_FAULTS else 0
        users = sorted(set(settings.user_noise)) if condition in WITH_USERS else ()
        return cls(
            str(settings.noise_seed), chance, fault_weights(settings.faults), users, language
        )

    @property
    def user(self) -> str | None:
        return random.Random(f"user {self.seed}").choice(self.users) if self.users else None

    def for_user(self, messages: Sequence[Object]) -> list[Object]:
        if self.user in (None, "plain"):
            return list(messages)
        system, *talk = messages
        added = PROMPTS(self.language, kind=self.user)
        return [system | {"content": f"{system['content']}\n\n{added}"}, *talk]

    def for_agent(self, messages: Sequence[Object]) -> tuple[list[Object], dict[int, Effect]]:
        """The messages as the agent is to see them, and by position, what became of each call."""
        shown, effects = list(messages), {}
        waiting, counts, made = deque[ToolCall](), Counter[str](), set()
        is_clean = not (self.chance or self.users)
        for at, message in enumerate(() if is_clean else map(from_openai, messages)):
            waiting += message.tool_calls
            if message.role != "tool":
                continue
            call, fault = waiting.popleft(), None
            # Calls are counted per tool, so two models meet the same faults while they act alike.
            rng = random.Random(f"{self.seed} {call.name} {counts[call.name]}")
            # A repeat is spared, so that the truth is always within reach.
            same = call.name, json.dumps(call.parsed(), sort_keys=True)
            is_spared = same in made or message.content.startswith(_ERROR)
            if not is_spared and rng.random() < self.chance:
                fault, text = self._altered(message.content, rng)
                shown[at] = messages[at] | {"content": text}
            effects[at] = Effect(checksum(message.content), fault)
            counts[call.name] += 1
            made.add(same)
        return shown, effects

    def tallies(self, state: Trajectory) -> Counter[str]:
        met = [
            turn.action.effect.fault for turns in state.contexts for turn in turns if turn.action
        ]
        names = [FAULT_PREFIX + fault for fault in met if fault] + ["tool_calls"] * len(met)
        return Counter(names + ([USER_PREFIX + self.user] if self.user else []))

    def _altered(self, text: str, rng: random.Random) -> tuple[str, str]:
        (family,) = rng.choices(list(self.weights), list(self.weights.values()))
        if family == LOST_REPLY:
            return family, _ERROR + rng.choice(WORDINGS["timeout"])
        return corrupt(family, text, rng)
