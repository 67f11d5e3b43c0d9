"""Runs a recipe. Stages meet through files, and each skips what it has already done."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from redraft.agents import Workload, plan_batch, require_played, run_twice
from redraft.evaluation import evaluate_models, served_alike
from redraft.orpo import tasks_for
from redraft.preflight import check_recipe
from redraft.recipe import Recipe, Stage, TaskSource
from redraft.reflex import mine_skills, sample_recoveries, with_analyzer
from redraft.served import served_model
from redraft.workloads import (
    BASE,
    HELD_OUT,
    REINFORCED,
    TRAINING,
    dataset_settings,
    eval_workloads,
    rollout_workload,
    sampled,
    sampled_once,
    selection_tracks,
)
from redraft_core.children import in_child
from redraft_core.console import say
from redraft_core.dataset import read_card
from redraft_core.files import (
    FORMAT,
    LIBRARY,
    checksum,
    claim,
    refuse_changes,
    write_json,
    write_whole,
)
from redraft_core.run import RECIPE
from redraft_core.settings import defining
from redraft_synth.dataset.build import make_dataset
from redraft_synth.making import REJECTED, builtin_drafts, describe_decisions, make_tasks
from redraft_synth.reflex.summary import describe_skills
from redraft_tasks.opener import Opener
from redraft_tasks.tracks import task_folders
from redraft_train.base_models import base_label
from redraft_train.job import read_job
from redraft_train.sft import fine_tune
from redraft_train.training import train

PILOT, TUNED = "pilot", "tuned"


@dataclass
class Pipeline:
    """A pilot shares the full run's tasks, which cost nothing, and keeps the rest apart."""

    recipe: Recipe
    root: Path
    is_pilot: bool = False
    recoveries: list[Path] = field(default_factory=list)
    eval_runs: list[Path] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.root / PILOT if self.is_pilot else self.root

    @property
    def rollout_runs(self) -> list[Path]:
        return [self.folder / "rollouts" / name for name in self.recipe.rollout_settings()]

    def all_rollouts(self) -> Workload:
        return rollout_workload(self.recipe, self.root / "tasks")

    def all_evaluations(self) -> list[Workload]:
        return eval_workloads(self.recipe, self.root / "tasks", self.folder / "eval")

    def run(self, until: Stage | None = None) -> None:
        with _stage("checks"):
            check_recipe(self.recipe, self.folder, until, self.is_pilot)
        if until == "checks":
            return
        stages = self.recipe.stages(until)
        stored = {"format": FORMAT, "recipe": self.recipe.model_dump(mode="json")}
        work: dict[Stage, Callable[[], None]] = {
            "tasks": self.tasks,
            "rollouts": self.rollouts,
            "mining": self.mining,
            "resft": self.resft,
            "dataset": self.dataset,
            "training": self.training,
            "orpo": self.orpo,
            "evaluation": self.evaluation,
        }
        with claim(self.root, RECIPE):
            for folder in (self.root, self.folder):
                if not (folder / RECIPE).exists():
                    write_json(folder / RECIPE, stored)
            for name in stages[1:]:
                with _stage(name):
                    work[name]()
            if stages == self.recipe.stages():  # By now every stage has accepted any change.
                write_json(self.folder / RECIPE, stored)

    def tasks(self) -> None:
        asyncio.run(self._make_tasks())
        if orpo := self.recipe.orpo:
            orpo.require_enough(sum(len(track.folders) for track in self.all_rollouts().tracks))

    def rollouts(self) -> None:
        asyncio.run(self._roll_out())

    def mining(self) -> None:
        recipe, home, pool = self.recipe, self.folder / "skills", self.recipe.rollout_settings()
        assert recipe.mining
        settings = with_analyzer(recipe.mining, pool.values())
        stamp = home / ".settings"
        if read_card(self.folder / "dataset"):  # A retried case could change the library.
            is_same = stamp.exists() and stamp.read_text() == checksum(
                defining(settings.model_dump())
            )
            refuse_changes(self.folder / "dataset", [] if is_same else ["mining has changed"])
            return
        selection = selection_tracks(recipe, self.root / "tasks")
        parts = pool, settings, home, self.folder / "rollouts", recipe.max_lost_rollouts
        found = asyncio.run(mine_skills(self.all_rollouts(), selection, *parts))
        write_whole(stamp, checksum(defining(settings.model_dump())).encode())
        say("\n".join(describe_skills(*found, home)))

    def resft(self) -> None:
        recipe, folder, settings = self.recipe, self.folder, self.recipe.resft_settings()
        assert recipe.resft
        assert settings
        policy = recipe.rollout_settings()[recipe.resft.policy]
        sampling = sample_recoveries(
            replace(self.all_rollouts(), settings=policy),
            folder / "skills" / LIBRARY,
            with_analyzer(settings, [policy]),
            folder / "resft",
            recipe.max_lost_rollouts,
            dataset=folder / "dataset",
            own=folder / "rollouts" / recipe.resft.policy,
        )
        self.recoveries = asyncio.run(sampling)

    def dataset(self) -> None:
        runs = self.recoveries or self.rollout_runs
        make_dataset(runs, dataset_settings(self.recipe), self.folder / "dataset")

    def training(self) -> None:
        assert self.recipe.train
        dataset, checkpoint = self.folder / "dataset", self.folder / "checkpoint"
        in_child("training", partial(fine_tune, dataset, self.recipe.train, checkpoint))

    def orpo(self) -> None:
        recipe, source = self.recipe, self.recipe.train_tasks
        settings = recipe.orpo_settings(str(self.folder / "checkpoint"))
        folders = [source.path or self.root / "tasks" / TRAINING, *source.also]
        tasks = tasks_for(folders, self.folder / "skills" if recipe.mining else None, settings)
        in_child("training", partial(train, tasks, self.folder / REINFORCED))

    def evaluation(self) -> None:
        checkpoint = self.folder / "checkpoint"
        tuned, job = served_model(str(checkpoint), TUNED), read_job(checkpoint)
        assert job
        base = served_model(str(job.base()), BASE)
        origin = structs.replace(base.origin, stand_in=base_label(job.parsed.base_model))
        base = served_alike(replace(base, origin=origin), tuned.template_kwargs, tuned.sampling)
        workloads = self.all_evaluations()
        if self.is_pilot:
            workloads = [sampled_once(work, self.recipe.pilot.eval_tasks) for work in workloads]
        places = self.folder / "eval", self.folder / "logs"
        models = [base, tuned]
        if self.recipe.orpo:
            models.append(served_model(str(self.folder / REINFORCED), REINFORCED))
        self.eval_runs = asyncio.run(
            evaluate_models(models, workloads, self.recipe.serve, *places, [TUNED, REINFORCED])
        )

    async def _make_tasks(self) -> None:
        recipe, home = self.recipe, self.root / "tasks"
        may_grow = read_card(self.root / "dataset") is None
        async with Opener(recipe.rollouts.model_copy(update={"backend": recipe.backend})) as opener:
            await _builtin_tasks(recipe.train_tasks, opener, home / TRAINING, may_grow)
            if recipe.eval_tasks:
                await _builtin_tasks(recipe.eval_tasks, opener, home / HELD_OUT, True)

    async def _roll_out(self) -> None:
        work, dataset = self.all_rollouts(), self.folder / "dataset"
        if self.is_pilot:
            work = sampled(work, self.recipe.pilot.tasks)
        async with AsyncExitStack() as stack:
            tracks, teachers = await work.open(stack), self.recipe.rollout_settings().values()
            pairs = zip(teachers, self.rollout_runs, strict=True)
            batches = [plan_batch(tracks, settings, run) for settings, run in pairs]
            if read_card(dataset):
                require_played(batches, dataset)
            else:
                await run_twice(batches, self.recipe.max_lost_rollouts)


@contextmanager
def _stage(name: Stage) -> Iterator[None]:
    say(f"== {name}")
    started = time.monotonic()
    yield
    say(f"== {name} took {time.monotonic() - started:.0f} s")


async def _builtin_tasks(source: TaskSource, opener: Opener, folder: Path, may_grow: bool) -> None:
    if source.path:
        return
    have, wanted = {path.name for path in task_folders(folder)}, source.builtin_tasks().keys()
    changes = [f"{name} is no longer in the recipe" for name in sorted(have - wanted)]
    if have and not may_grow:
        new = wanted - have - {path.name for path in (folder / REJECTED).glob("*")}
        changes += [f"{name} is new since the dataset" for name in sorted(new)]
    refuse_changes(folder, changes)
    decided = await make_tasks(builtin_drafts(source), opener, source, folder)
    say(describe_decisions(decided, folder))
