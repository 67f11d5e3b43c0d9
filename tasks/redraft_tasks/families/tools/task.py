"""A tool task in the loop. Its one round is the whole conversation, and gives no feedback."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from redraft_core.base.errors import Failure
from redraft_core.base.files import checksum
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Ask
from redraft_core.chat.roles import JUDGE, USER
from redraft_core.loop.task import BadCall, Episode, Opening, RoundRules, Task, TaskInfo
from redraft_core.store.outcomes import JUDGE_ERROR, Action, Effect, Feedback, Verdict
from redraft_core.store.trajectory import Trajectory, Turn
from redraft_tasks.families.tools.environments.base import Environment, calls_of, check_replay
from redraft_tasks.families.tools.environments.workers import WorkerReply
from redraft_tasks.families.tools.folder import Call, ToolFolder, parse_calls, write_calls
from redraft_tasks.families.tools.noise.fitted import FittedNoise, granted_in, wait_tool
from redraft_tasks.families.tools.noise.injection import Noise
from redraft_tasks.families.tools.noise.obstacles import ERRORS
from redraft_tasks.families.tools.paging import page_of, repeated_call
from redraft_tasks.families.tools.settings import ToolTrackSettings
from redraft_tasks.families.tools.users import PROMPTS, User
from redraft_tasks.family import TOOLS
from redraft_tasks.json_text import json_or_none
from redraft_tasks.noise.corruption import WORDINGS
from redraft_tasks.noise.faults import FAULT_PREFIX, USER_PREFIX, fault_weights
from redraft_tasks.noise.settings import WITH_FAULTS, WITH_USERS, Condition

CANCELLED = "This call was cancelled, and had no effect."
"""In a retry's history, the result of a wrong call whose effect was undone."""
_WORDING = checksum([PROMPTS.checksum, WORDINGS])


@dataclass(frozen=True)
class NoiseConfig:
    """The tool faults and simulated users that an episode meets."""

    chance: float = 0
    weights: Mapping[str, float] = field(default_factory=dict)
    users: Sequence[str] = ()
    user_is_model: bool = False
    seed: int = 0
    clean_seeds: int = 0
    """Seeds below this number get no noise."""
    attempt: int = 1
    """A later attempt at a case meets the same user, and draws its faults anew."""
    needs_recovery: bool = False
    """Faults are those of `FittedNoise`, and the agent has a tool to wait with."""


@dataclass(frozen=True)
class Retry:
    """A new attempt at a recorded case, from one of its turns and with the same faults."""

    name: str
    seed: int
    messages: tuple[Message, ...]
    """The conversation so far, without the system message."""
    actions: tuple[Action, ...] = ()
    reasons: dict[int, str] = field(default_factory=dict)
    """As in `Opening`, where the system message is at 0."""
    corrections: int = field(default=0, repr=False)
    """How many of the messages interrupt the agent. The checksum has them already."""


@dataclass(eq=False)
class ToolTask(Task):
    folder: ToolFolder
    make_environment: Callable[[], Environment]
    image: str | None = None
    noise: NoiseConfig = NoiseConfig()
    skills: Sequence[str] = ()
    retry: Retry | None = None

    submit = None
    rules = RoundRules(checks_arguments=True, tools_can_repeat=True)

    def __post_init__(self) -> None:
        folder = self.folder
        self.brief, self.tools = folder.spec.request.strip(), folder.tools
        wording = _WORDING
        if self.noise.needs_recovery:
            self.tools, wording = [*self.tools, wait_tool(self.tools)], checksum([wording, ERRORS])
        self.info = TaskInfo(
            folder.path.name + (f".{self.retry.name}" if self.retry else ""),
            TOOLS,
            source=folder.spec.held_out_as,
            credit=folder.spec.credit,
            checksum=folder.checksum,
            prompts=checksum([wording, self.skills, repr(self.retry)]),
            image=self.image,
        )

    @property
    def environment(self) -> str:
        return self.folder.spec.source

    def open(self, folder: Path, ask: Ask) -> Episode:
        return ToolEpisode(self, ask)

    def draws_for(self, seed: int) -> tuple[NoiseConfig, str]:
        """The noise of the case with that seed, and the key from which it is drawn."""
        config = self.noise if seed >= self.noise.clean_seeds else NoiseConfig()
        own = self.retry.seed if self.retry else seed
        return config, f"{config.seed} {self.info.checksum} {own}"

    def noise_for(self, seed: int, environment: Environment) -> Noise:
        config, key = self.draws_for(seed)
        key += f" attempt {config.attempt}" if config.attempt > 1 else ""
        kind = FittedNoise if self.noise.needs_recovery else Noise
        return kind(config.chance, config.weights, self.folder, key, environment)

    async def states_after(self, histories: Iterable[Sequence[Action]], seed: int) -> list[str]:
        """Each history is the start of the case with that seed."""
        noise = self.noise_for(seed, environment := self.make_environment())
        try:
            played = [await environment.verify(calls_of(noise.executed(h))) for h in histories]
        finally:
            await environment.close()
        return [reply.state for reply in played]

    def with_changes(self, **changes: Any) -> Self:
        other = replace(self, **changes)
        other.info.calibration = self.info.calibration
        return other

    def under(
        self, condition: Condition, settings: ToolTrackSettings, clean_seeds: int = 0
    ) -> Self:
        """A copy that meets the noise which the settings give to this condition."""
        chance = settings.noise if condition in WITH_FAULTS else 0
        noise = NoiseConfig(
            chance=chance,
            weights=fault_weights(settings.faults),
            users=sorted(set(settings.user_noise)) if condition in WITH_USERS else (),
            user_is_model=USER in settings.roles,
            seed=settings.noise_seed,
            clean_seeds=clean_seeds,
            needs_recovery=bool(chance) and settings.fault_mode != "retry",
        )
        return self.with_changes(noise=noise)


class ToolEpisode(Episode):
    def __init__(self, task: ToolTask, ask: Ask) -> None:
        self._task, self._ask, self._environment = task, ask, task.make_environment()
        self.attach(Trajectory(), 0)  # For a candidate that is graded without a loop.

    def attach(self, trajectory: Trajectory, seed: int) -> None:
        task, self._trajectory = self._task, trajectory
        config, key = task.draws_for(seed)
        self._noise = task.noise_for(seed, self._environment)
        self._last: dict[int, str] = {}
        """The whole text of the latest return, by its position among the actions."""
        self._user = None
        if config.users:
            user = random.Random(f"user {key}").choice(config.users)
            self._user = User(user, task.brief, key, self._ask if config.user_is_model else None)

    async def opening(self) -> Opening:
        task = self._task
        system = Message("system", PROMPTS("system", about=task.folder.spec.about))
        skill, told = skill_text(task.skills), task.brief if self._user and self._user.ask else ""
        if task.retry:
            history = task.retry.messages
            return Opening((system, *history), skill, task.retry.reasons, len(history), told)
        request = await self._user.open() if self._user else task.brief
        return Opening((system, Message("user", request)), skill, request=told)

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, Effect]:
        actions = self._actions()
        if all(tool != own.name for own in self._task.folder.tools):  # It waits.
            return await self._play(actions, tool, arguments)
        if fault := self._environment.argument_error(tool, self._noise.plain(actions, arguments)):
            raise BadCall(f"Not run: {fault}.")
        if (at := repeated_call(actions, tool, arguments)) is not None:
            if at not in self._last:  # The episode was resumed.
                await self._play(actions[:at], tool, arguments)
            if page := page_of(self._last[at], len(actions) - at):
                return page, Effect()
        text, effect = await self._play(actions, tool, arguments)
        return page_of(text, 0), effect

    async def user_reply(self, words: str) -> str | None:
        granted = self._granted()
        if grant := self._noise.grant(self._actions(), granted, words):
            return grant
        if not self._user:
            return None
        # The user never sees a skill, which may end one of the first messages.
        first, turns = self._trajectory.opened.without_skill(), self._trajectory.contexts[-1]
        seen = [*(Turn(message, 1) for message in first), *turns[len(first) :]]
        corrections = self._task.retry.corrections if self._task.retry else 0
        return await self._user.answer(seen, added=len(granted) + corrections)

    async def unsubmitted_work(self, last_words: str = "") -> str:
        return write_calls(calls_of(self._executed()))

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        if self._calls_in(candidate) is None:
            return Feedback(PROMPTS("not_calls"), stop=True)
        return Feedback(PROMPTS("ended"), rank=0, stop=True)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        # A candidate that no agent made gets the same argument checks as an agent's calls.
        environment, ran = self._environment, calls_of(self._executed())
        given = self._calls_in(candidate) or []
        calls = [call for call in given if call in ran or not environment.argument_error(*call)]
        reply = await environment.verify(calls)
        if reply.stopped:
            raise Failure(JUDGE, f"the checks {reply.stopped}")
        check_replay(self._executed(), reply)
        return verdict_of(reply)

    def counters(self) -> dict[str, int]:
        faults = (each.effect.fault for each in self._trajectory.actions)
        counts = Counter(FAULT_PREFIX + fault for fault in faults if fault)
        counts["tool_calls"] = len(self._trajectory.actions)
        return counts | Counter([USER_PREFIX + self._user.kind] if self._user else [])

    async def close(self) -> None:
        await self._environment.close()

    async def _play(
        self, earlier: list[Action], tool: str, arguments: dict[str, Any]
    ) -> tuple[str, Effect]:
        text, effect = await self._noise.call(earlier, (tool, arguments), self._granted())
        self._last = {len(earlier): text}
        return text, effect

    def _actions(self) -> list[Action]:
        return [*(self._task.retry.actions if self._task.retry else ()), *self._trajectory.actions]

    def _executed(self) -> list[Action]:
        return self._noise.executed(self._actions())

    def _granted(self) -> set[str]:
        state = self._trajectory
        return granted_in(state.messages if state.contexts else [], self._task.tools)

    def _calls_in(self, candidate: str) -> list[Call] | None:
        calls = parse_calls(json_or_none(candidate))
        known = {tool.name for tool in self._task.folder.tools}
        return calls if all(name in known for name, _ in calls or ()) else None


def skill_text(skills: Sequence[str]) -> str:
    """The text that is appended to the system message, or in a retry to the history."""
    return "\n\n" + PROMPTS("skill", skills=skills) if skills else ""


def verdict_of(reply: WorkerReply) -> Verdict:
    """100 if every check holds. A check that held from the start earns nothing."""
    if problem := reply.broken or reply.stopped:
        return Verdict(JUDGE_ERROR, 0.0, message=f"The environment or its checks broke: {problem}")
    goals = [holds for held, holds in reply.checks.values() if not held]
    if not goals:
        why = "Every check holds from the start" if reply.checks else "There is no check_ function"
        return Verdict(JUDGE_ERROR, 0.0, message=f"{why}, so doing nothing would pass.")
    failed = [name for name, (_, holds) in reply.checks.items() if not holds]
    has_harmed = any(reply.checks[name][0] for name in failed)
    progress = 0.0 if has_harmed else sum(goals) / len(goals)
    details: dict[str, Any] = {"failed": failed, "state": checksum(reply.state)}
    details |= {"raised": reply.raised} if reply.raised else {}
    return Verdict("ok", 0.0 if failed else 100.0, "progress", progress, details=details)
