"""Plays a step's episodes on the core loop. Each step is stored as a run for each track."""

import math
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from anyio.from_thread import BlockingPortal, start_blocking_portal

from redraft_core.base.files import checksum
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Model
from redraft_core.chat.roles import AGENT, USER
from redraft_core.loop.task import Task
from redraft_core.models.client import ChatClient
from redraft_core.models.identity import Server, Watched, Watcher
from redraft_core.models.origin import Origin
from redraft_core.models.settings import Endpoint
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_share
from redraft_core.runner.sources import Connection, GivenModel, ModelSource, Use
from redraft_core.store.outcomes import JUDGE_ERROR
from redraft_core.store.record import replay
from redraft_core.store.run import Case, Result, cases
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.contamination.benchmarks import Benchmarks
from redraft_tasks.planning import plan_batch
from redraft_tasks.registry import family_named
from redraft_tasks.settings import RunSettings
from redraft_train.job import EPISODES, EPISODES_PREFIX, Job
from redraft_train.orpo.chat_tokens import ChatTokens
from redraft_train.orpo.generation import Sampler
from redraft_train.orpo.policy import Policy, joined, sampler_logps, seed_from, tokens_of
from redraft_train.orpo.tasks import TrainingTask, open_training_tasks, tasks_of_step
from redraft_train.orpo_settings import USER_ENDPOINT, OrpoSettings

ATTEMPTS = 2
"""An episode that fails through no fault of the policy is tried again."""


class ScoredEpisode(NamedTuple):
    prompt: list[int]
    completion: list[int]
    mask: list[int]
    """1 on the tokens that the policy sampled."""
    reward: float
    """NaN if the episode was lost."""
    is_noisy: bool
    sampler_logps: list[float]
    """For the completion, and NaN where none was recorded."""
    skill_prompt: list[int] | None = None
    why_lost: str = ""
    has_failed: bool = False
    """It was lost to a failure, which a resume tries again."""


@dataclass(eq=False)
class _PolicySource(ModelSource):
    policy: Callable[[Case, Trajectory], Model]
    origin: Origin

    def open(self, use: Use) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(Connection(self.policy))


@dataclass
class Episodes:
    job: Job
    settings: OrpoSettings
    folder: Path
    tokenizer: Any
    tasks: Sequence[TrainingTask]
    roles: Mapping[str, ModelSource]
    portal: BlockingPortal

    def __post_init__(self) -> None:
        self._benchmarks = Benchmarks(self.settings.decontamination, "decontamination.")

    def play(self, trainer: Any) -> list[ScoredEpisode]:
        """This rank's share. The step's episodes are dealt out in turn, group after group."""
        args, sampler = trainer.args, Sampler()
        chat = ChatTokens(self.tokenizer, self.settings.template_kwargs, trainer.eos_token_ids)
        planned = self._plan(trainer.state.global_step, chat, sampler, args.process_index == 0)
        share = planned[args.process_index :: args.world_size]
        with trainer.engine.awake():
            running = self.portal.start_task_soon(run_share, share, ATTEMPTS)
            sampler.serve(trainer.engine, running)
            running.result()
        return [self._read(run.tasks[case.task], case, chat) for run, case in share]

    def _plan(
        self, step: int, chat: ChatTokens, sampler: Sampler, is_lead: bool
    ) -> list[tuple[Batch, Case]]:
        settings, by_track = self.settings, defaultdict(list)
        for each in tasks_of_step(self.tasks, step, settings):
            by_track[each.track].append(each)
        name = f"{EPISODES_PREFIX}{step + 1}"
        changes = {"model": name, "concurrency": settings.rollouts.concurrency}
        origin = Origin(stand_in=self.job.stand_in, is_learning=True)

        def policy(max_reply: int | None, case: Case, state: Trajectory) -> Model:
            seed = checksum([settings.seed, step, case.task.track, case.task.id, case.seed])
            return Policy(state, chat, sampler, settings.max_length, max_reply, seed)

        planned: list[tuple[Batch, Case]] = []
        for track, chosen in by_track.items():
            own = chosen[0].settings.model_copy(update=changes)
            tasks = [self._with_noise(each.task, own, step) for each in chosen]
            home = self.folder / name / track
            agent = _PolicySource(partial(policy, own.max_output_tokens), origin)
            run = plan_batch({track: tasks}, own, home, {**self.roles, AGENT: agent})
            if is_lead:
                run.save()
            planned += [(run, case) for case in cases(home, run.manifest)]
        return planned

    def _with_noise(self, task: Task, own: RunSettings, step: int) -> Task:
        family = family_named(task.info.family)
        seed = seed_from(own.noise_seed, self.settings.seed, step)
        return family.with_noise(task, family.narrow(own), seed, self._clean_episodes)

    @property
    def _clean_episodes(self) -> int:
        return self.settings.group_size - self.settings.noisy_episodes

    def _read(self, task: Task, case: Case, chat: ChatTokens) -> ScoredEpisode:
        trajectory, result = replay(case.folder)[0], case.result()
        assert result
        turns = tokens_of(trajectory)
        family = family_named(task.info.family)
        is_noisy = family.reads("noise") and case.seed >= self._clean_episodes
        if why := self._why_lost(result, trajectory):
            filler, has_failed = [chat.stops[0]], result.status == "failed"
            why = f"{task.info.id}: {why}"
            lost = ScoredEpisode(filler, filler, [0], math.nan, is_noisy, [math.nan])
            return lost._replace(why_lost=why, has_failed=has_failed)
        ids = joined(turns)
        mask = [bit for each in turns for bit in [0] * len(each.given) + [1] * len(each.sampled)]
        start, skill_prompt = len(turns[0].given), None
        if skills := family.skill_prompt(task, self.job.skills):
            system, *rest = takewhile(lambda m: m.role != "assistant", trajectory.messages)
            system = Message("system", system.content + skills)
            skill_prompt = chat.opening([system, *rest], trajectory.tools)
        reward, grade = result.score(result.budget) / 100, result.selected_grade(result.budget)
        if self.settings.reward == "progress" and family.reads("noise") and grade:
            reward = grade.value or 0
        logps = sampler_logps(turns)[start:]
        return ScoredEpisode(
            ids[:start], ids[start:], mask[start:], reward, is_noisy, logps, skill_prompt
        )

    def _why_lost(self, result: Result, trajectory: Trajectory) -> str | None:
        grade = result.selected_grade(result.budget)
        if grade and grade.status == JUDGE_ERROR:
            return str(grade.message)
        if result.status == "failed":
            return result.ending
        if match := self._benchmarks.by_text(trajectory.messages):
            return f"it matches {match}"
        return None if tokens_of(trajectory) else "it passes max_length"


@contextmanager
def open_episodes(
    job: Job, settings: OrpoSettings, folder: Path, tokenizer: Any
) -> Iterator[Episodes]:
    tracks = {place: RunSettings.parse(each) for place, each in job.tracks.items()}

    @asynccontextmanager
    async def opened(portal: BlockingPortal) -> AsyncIterator[Episodes]:
        _keep_to_own_cores()
        async with AsyncExitStack() as stack:
            roles: dict[str, ModelSource] = {}
            if user := next((t.roles[USER] for t in tracks.values() if USER in t.roles), None):
                served = user.checkpoint and Endpoint.model_validate_json(os.environ[USER_ENDPOINT])
                client = await stack.enter_async_context(ChatClient(served or user))
                roles[USER] = GivenModel(
                    Watched(client, Watcher(USER, Server({}, client), {})),
                    await client.origin() if served else None,
                )
            every = await open_training_tasks(tracks, stack)
            tasks = [each for each in every if each.name not in job.left_out]
            yield Episodes(job, settings, folder / EPISODES, tokenizer, tasks, roles, portal)

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(opened(portal)) as ready,
    ):
        yield ready


def _keep_to_own_cores() -> None:
    """For this thread and its sandboxes. Sharing cores would make time limits a matter of luck."""
    rank, ranks = int(os.getenv("LOCAL_RANK", 0)), int(os.getenv("LOCAL_WORLD_SIZE", 1))
    if cores := sorted(os.sched_getaffinity(0))[rank::ranks]:
        os.sched_setaffinity(0, cores)
