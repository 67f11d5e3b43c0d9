"""The tasks that a model is reinforced on, and which of them each step takes."""

import asyncio
import random
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import LIBRARY, checksum
from redraft_core.chat.messages import Message
from redraft_core.chat.roles import USER
from redraft_core.loop.task import Task
from redraft_core.models.settings import Sampling
from redraft_core.runner.batch import entry_of
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import defining
from redraft_core.store.checkpoint import read_info
from redraft_tasks.contamination.benchmarks import Benchmarks
from redraft_tasks.contamination.tool_benchmarks import describe_checked
from redraft_tasks.planning import refuse_equal_names
from redraft_tasks.registry import family_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_track_defaults
from redraft_tasks.tracks import (
    benchmark_of,
    by_kind,
    family_of_track,
    find_track,
    has_split,
    open_track,
)
from redraft_train.data.templating import check_template_kwargs
from redraft_train.job import EPISODES, EPISODES_PREFIX, Contents, Job, numbered, saved_steps
from redraft_train.orpo.chat_tokens import reading_tokenizer
from redraft_train.orpo_settings import OrpoSettings

S = TypeVar("S", bound=Settings)


class TrainingTask(NamedTuple):
    track: str
    task: Task
    settings: RunSettings

    @property
    def name(self) -> str:
        return f"{self.track}/{self.task.info.id}"


async def open_training_tasks(
    tracks: Mapping[str, RunSettings], stack: AsyncExitStack
) -> list[TrainingTask]:
    opened = []
    for place, settings in tracks.items():
        track = find_track(place, settings)
        tasks = await stack.enter_async_context(open_track(track, settings))
        opened += [TrainingTask(track.name, task, settings) for task in tasks]
    return opened


def tasks_of_step(
    opened: Sequence[TrainingTask], step: int, settings: OrpoSettings
) -> list[TrainingTask]:
    """Each pass takes the tasks in a new order, and leaves out those that fill no whole step."""
    epoch, place = divmod(step, len(opened) // settings.groups)
    order = random.Random(f"{settings.seed} {epoch}").sample(opened, len(opened))
    return order[place * settings.groups :][: settings.groups]


@dataclass
class Tasks:
    """The training tasks, as the command that starts the ranks needs them."""

    tracks: Mapping[str, RunSettings]
    """By folder."""
    library: Path | None
    settings: OrpoSettings
    scratch = EPISODES

    @cached_property
    def checksum(self) -> str:
        tasks = [(track, task.info.checksum, task.info.prompts) for track, task, _ in self._opened]
        played = [
            defining(each, mode="json", exclude={"fault_mode"}) for each in self.tracks.values()
        ]
        return checksum([tasks, played, self._skills])

    def resuming(self, begun: Job) -> "Tasks":
        """With the job's own values for what the tasks do not read, since its checksum has them."""
        if not isinstance(earlier := begun.parsed, OrpoSettings):
            return self
        tracks, unread_by_all = dict(self.tracks), set(RunSettings.model_fields)
        for place, own in self.tracks.items():
            family = family_of_track(place)
            unread = {key for key in RunSettings.model_fields if not family.reads(key)}
            unread_by_all &= unread
            if place in begun.tracks:
                own = own.with_faults_of(begun.tracks[place])
                tracks[place] = _with_values(own, RunSettings.parse(begun.tracks[place]), unread)
        rollouts = _with_values(self.settings.rollouts, earlier.rollouts, unread_by_all)
        kept: dict[str, object] = {"rollouts": rollouts}
        if not (earlier.max_sampler_ratio or "max_sampler_ratio" in self.settings.model_fields_set):
            notify("Note: this training began without max_sampler_ratio, and stays without.")
            kept["max_sampler_ratio"] = None
        return Tasks(tracks, self.library, self.settings.model_copy(update=kept))

    def prepare(self, folder: Path, begun: Job | None) -> Contents:
        settings = self.settings
        benchmarks = Benchmarks(settings.decontamination, "decontamination.")
        if _tool_tasks(each.task for each in self._opened):
            benchmarks.add_tool_benchmarks()
        left_out = self._left_out(benchmarks, folder, begun)
        tasks = [each.task for each in self._opened if each.name not in left_out]
        self._check_skills(benchmarks, tasks)
        tokenizer = reading_tokenizer(settings.base_model, settings.rollouts.actions == "tools")
        check_template_kwargs(tokenizer, settings.template_kwargs)
        settings.require_enough(len(tasks))
        if len(tasks) > (met := settings.steps * settings.groups):
            notify(
                f"Note: the training will use only {met} of the {len(tasks)} tasks. Raise `steps` "
                "to use them all."
            )
        # The step after the saved one keeps its episodes, whose weights are those to be loaded.
        for number, step in numbered(folder / EPISODES, EPISODES_PREFIX).items():
            if number > max(saved_steps(folder), default=0) + 1:
                shutil.rmtree(step)
        users = any(each.user_noise and USER not in each.roles for each in self.tracks.values())
        return Contents(
            steps=settings.steps,
            counts={"tasks": len(tasks)},
            trained_on=tuple(sorted({task.info.source for task in tasks})),
            stand_in="reinforced against a rule-based stand-in for the user" if users else None,
            tracks={place: each.model_dump(mode="json") for place, each in self.tracks.items()},
            skills=self._skills,
            decontamination=benchmarks.checked,
            left_out=left_out,
        )

    def _left_out(self, benchmarks: Benchmarks, folder: Path, begun: Job | None) -> dict[str, str]:
        """A begun training keeps its tasks, and is checked against what has come since."""
        notify(describe_checked(benchmarks.checked))
        matches = {}
        for each in self._opened:
            info, asked = each.task.info, [Message("user", each.task.brief)]
            tools = (tool.to_openai() for tool in each.task.tools)
            if match := benchmarks.by_name(info.id, info.source) or benchmarks.by_chat(
                asked, tools
            ):
                matches[each.name] = match
        left_out = begun.left_out if begun else matches
        if name := min(matches.keys() - left_out.keys(), default=None):
            raise UsageError(
                f"{folder} has been training on {name}, which matches {matches[name]}. Use another "
                "--save-path, or go on with --set decontamination.allow_benchmarks=TRACK."
            )
        if name := min(left_out, default=None):
            notify(
                f"Warning: left out for matching a benchmark: {counted(len(left_out), 'task')} of "
                f"{len(self._opened)}. {name} matches {left_out[name]}."
            )
        return left_out

    def _check_skills(self, benchmarks: Benchmarks, tasks: Sequence[Task]) -> None:
        by_source = {task.info.source: task for task in _tool_tasks(tasks)}
        for source, task in by_source.items():
            own = self._skills.get(source.rpartition("/")[0]) or self._skills.get(source)
            if own and benchmarks.tools and self.library:
                key = "decontamination.allow_benchmarks"
                benchmarks.tools.refuse_skills(own, task, self.library, key)

    @cached_property
    def _opened(self) -> list[TrainingTask]:
        async def open_all() -> list[TrainingTask]:
            async with AsyncExitStack() as stack:
                return await open_training_tasks(self.tracks, stack)

        opened = asyncio.run(open_all())
        for track, task, _ in opened:
            entry = entry_of(track, task)
            if name := benchmark_of(entry):
                raise UsageError(
                    f"{entry.id} belongs to the benchmark {name}, and is not trained on. Leave it "
                    "out of the training tasks."
                )
            if (rules := family_named(entry.family).training) and rules.is_for_evaluation(entry):
                raise UsageError(
                    f"{entry.id} is in the split `evaluation`, and is not trained on. Leave it out "
                    "of the training tasks, or set rollouts.split to another split."
                )
        return opened

    @cached_property
    def _skills(self) -> dict[str, list[str]]:
        tasks = _tool_tasks(each.task for each in self._opened)
        if not (tasks and self.settings.distillation_weight):
            if self.library:
                notify(
                    "Note: no skill is distilled, since that needs tool tasks and a "
                    "distillation_weight above 0."
                )
            return {}
        if not self.library:
            raise UsageError(
                "ORPO on tool tasks distils skills. Give --skills, a library from `redraft synth "
                "skills`, or train without: --set distillation_weight=0."
            )
        skills = family_named(tasks[0].info.family).read_skills(tasks, self.library)
        return {name: list(own) for name, own in skills.items() if own}


def _tool_tasks(tasks: Iterable[Task]) -> list[Task]:
    return [task for task in tasks if family_named(task.info.family).reads("noise")]


def _with_values(settings: S, source: Settings, keys: set[str]) -> S:
    return settings.model_copy(update={key: getattr(source, key) for key in keys})


def tasks_for(folders: Sequence[Path], library: Path | None, settings: OrpoSettings) -> Tasks:
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}. ORPO takes folders of training tasks.")
    names = (str(name) for folder in folders for name in by_kind(folder.resolve()))
    tracks = {name: _episode_settings(name, settings) for name in names}
    refuse_equal_names(find_track(*each) for each in tracks.items())
    library = library / LIBRARY if library and library.is_dir() else library
    if "data_root" not in settings.decontamination.model_fields_set:
        check = _with_values(settings.decontamination, settings.rollouts, {"data_root"})
        settings = settings.model_copy(update={"decontamination": check})
    return Tasks(tracks, library, _like_its_base(settings))


def _episode_settings(track: str, settings: OrpoSettings) -> RunSettings:
    given = RunSettings.parse(settings.rollouts.model_dump(exclude_unset=True))
    if not given.split and has_split(track, "orpo"):
        given = given.model_copy(update={"split": "orpo"})
    if not (family_of_track(track).reads("noise") and settings.noisy_share):
        kept: dict[str, object] = {"split": given.split, "mcp": given.mcp, "roles": {}}
        given = given.without_tool_settings().model_copy(update=kept)
    elif not (given.noise or given.user_noise):
        if "noise" in given.model_fields_set:
            raise UsageError(
                "noisy_share needs rollouts.noise or rollouts.user_noise above 0. Set one of them, "
                "or add --set noisy_share=0."
            )
        given = given.model_copy(update={"noise": given.USUAL_NOISE})
    fixed = {"compact_at": 0, "seeds": settings.group_size, **settings.sampled_with}
    fixed["concurrency"] = settings.concurrency
    return over_track_defaults(track, given, "rollouts", False).model_copy(update=fixed)


def _like_its_base(settings: OrpoSettings) -> OrpoSettings:
    """A checkpoint of ours keeps the template arguments and sampling that it was trained for."""
    if not (info := read_info(Path(settings.base_model).expanduser())):
        return settings
    own = {"template_kwargs": info.template_kwargs, "sampling": Sampling.parse(info.sampling)}
    unset = own.keys() - settings.model_fields_set
    return settings.model_copy(update={key: own[key] for key in unset})
