"""Runs a recipe. Stages meet through files, and each skips what it has already done."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from redraft.recipes.iterations import TUNED, home_of, read_summary
from redraft.recipes.plans import (
    BASE,
    REINFORCED,
    TRAINING,
    checked_benchmarks,
    dataset_settings,
    eval_plans,
    resft_plan,
    rollout_plan,
    sampled,
    sampled_once,
)
from redraft.recipes.preflight import check_recipe
from redraft.recipes.recipe import Recipe
from redraft.recipes.self_improvement import SelfImprovement
from redraft.recipes.stages import StageStatus
from redraft.recipes.task_sets import collected, planned_drafts, task_sets
from redraft.recipes.task_source import TaskSource
from redraft.stage_names import Stage
from redraft.wiring.comparison import evaluate_models
from redraft.wiring.datasets import build_dataset
from redraft.wiring.served import served_alike, served_model
from redraft.wiring.sources import CommandWiring
from redraft.wiring.training import train_or_follow
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import (
    FORMAT,
    LIBRARY,
    checksum,
    claim,
    read_text,
    refuse_changes,
    write_json,
    write_whole,
)
from redraft_core.base.processes import in_child
from redraft_core.runner.sources import ModelSource
from redraft_core.settings.traits import defining
from redraft_core.store.dataset import read_card
from redraft_core.store.run import RECIPE
from redraft_synth.admission.drafts import Draft
from redraft_synth.admission.making import REJECTED, describe_decisions, make_tasks
from redraft_synth.reflex.stages import mine_skills, sample_recoveries, selection_in, with_analyzer
from redraft_synth.reflex.summary import describe_skills
from redraft_synth.rollouts.run import complete
from redraft_synth.sources.collections.choosing import require_finished
from redraft_synth.sources.environments.splits import describe_splits, split_counts
from redraft_tasks.contamination.settings import Decontamination
from redraft_tasks.folders.finding import task_folders
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import find_track
from redraft_train.base_models import base_label
from redraft_train.job import read_job
from redraft_train.orpo.tasks import tasks_for
from redraft_train.ranks.launch import ONE_NODE, Ranks
from redraft_train.sft import Rows
from redraft_train.training import TrainingData

PILOT, RECOVERIES = "pilot", "resft/.runs"
T = TypeVar("T")


@dataclass
class Pipeline:
    """A pilot shares the full run's tasks, which cost nothing, and keeps the rest apart."""

    recipe: Recipe
    root: Path
    is_pilot: bool = False
    ranks: Ranks = ONE_NODE
    eval_runs: list[Path] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.root / PILOT if self.is_pilot else self.root

    @property
    def rollout_runs(self) -> list[Path]:
        return [self.folder / "rollouts" / name for name in self.recipe.rollout_settings()]

    def all_rollouts(self) -> RunPlan:
        return rollout_plan(self.recipe, self.root / "tasks")

    def all_evaluations(self) -> list[RunPlan]:
        return eval_plans(self.recipe, self.root / "tasks", self.folder / "eval")

    @property
    def status(self) -> StageStatus:
        return StageStatus(self.recipe, self.folder)

    def check(self, stages: Sequence[Stage], is_alone: bool = False) -> None:
        with _stage("checks"):
            check_recipe(self.recipe, self.folder, stages, self.is_pilot, self.ranks, is_alone)

    def require_all_before(self, stage: Stage) -> None:
        for earlier in self.recipe.stages(stage)[1:-1]:
            if not self.status.is_done(earlier):
                raise UsageError(
                    f"{stage} needs the stage {earlier}, which has not finished in {self.folder} "
                    f"under these settings. Run --stage {earlier} first, or use --until {stage}."
                )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with claim(self.root, RECIPE):
            for folder in (self.root, self.folder):
                if not (folder / RECIPE).exists():
                    self._store_recipe(folder)
            yield

    def run(self, stages: Sequence[Stage]) -> None:
        """`stages` follow one another, and leave out the checks."""
        self.require_all_before(stages[0])
        work: dict[Stage, Callable[[], None]] = {
            "tasks": self.tasks,
            "rollouts": self.rollouts,
            "mining": self.mining,
            "resft": self.resft,
            "dataset": self.dataset,
            "train": self.training,
            "improve": self.improvement,
            "orpo": self.orpo,
            "eval": self.evaluation,
        }
        if self.ranks.node_rank:  # Another node of a training, which the first one leads.
            work[stages[0]]()
            return
        self.check(stages)
        with self.claimed():
            if "dataset" in self.recipe.stages(stages[0])[:-1]:
                self._check_against_new_benchmarks()
            for name in stages:
                self.status.begin(name)
                with _stage(name):
                    work[name]()
                self.status.end(name)
            if stages[-1] == self.recipe.stages()[-1]:  # Every stage has accepted any change.
                self._store_recipe(self.folder)

    def tasks(self) -> None:
        # Once made, tasks from outside need neither the downloads nor minutes of comparing.
        are_many = any(each.collected or each.envscaler for each in task_sets(self.recipe).values())
        if not (are_many and self.status.is_done("tasks")):
            asyncio.run(self._make_tasks(collected(self.recipe)))
        if orpo := self.recipe.orpo:
            played = tasks_for(self._training_folders, None, self.recipe.orpo_settings("")).tracks
            orpo.require_enough(sum(len(find_track(*each).folders) for each in played.items()))

    def rollouts(self) -> None:
        self._with_wiring(self._roll_out)

    def mining(self) -> None:
        recipe, home, pool = self.recipe, self.folder / "skills", self.recipe.rollout_settings()
        assert recipe.mining
        settings = with_analyzer(recipe.mining, pool.values())
        stamp = home / ".settings"
        if read_card(self.folder / "dataset"):  # A retried case could change the library.
            is_same = stamp.exists() and stamp.read_text() == checksum(defining(settings))
            refuse_changes(self.folder / "dataset", [] if is_same else ["mining has changed"])
            return
        selection = selection_in(self._training_folders)
        checked = settings.model_copy(update={"allow_benchmarks": recipe.dataset.allow_benchmarks})
        plan, runs, most_lost = self.all_rollouts(), self.folder / "rollouts", recipe.max_lost_share
        found = self._with_wiring(
            lambda wiring: mine_skills(
                plan, selection, self._teachers(wiring), checked, home, runs, most_lost, wiring
            )
        )
        write_whole(stamp, checksum(defining(settings)).encode())
        notify("\n".join(describe_skills(*found, home)))

    def resft(self) -> None:
        recipe, folder, settings = self.recipe, self.folder, self.recipe.resft_settings()
        assert recipe.resft
        assert settings
        name = recipe.resft.policy

        async def sample(wiring: CommandWiring) -> list[Path]:
            policy, served = self._teachers(wiring)[name]
            plan = resft_plan(recipe, self.root / "tasks", policy)
            return await sample_recoveries(
                plan,
                served,
                folder / "skills" / LIBRARY,
                with_analyzer(settings, [policy]),
                folder / "resft",
                recipe.max_lost_share,
                wiring,
                dataset=folder / "dataset",
                allowed=recipe.dataset.allow_benchmarks,
                own=folder / "rollouts" / name if plan.settings == policy else None,
            )

        runs = [str(run.relative_to(folder)) for run in self._with_wiring(sample)]
        write_whole(folder / RECOVERIES, "\n".join(runs).encode())

    def dataset(self) -> None:
        settings, serving = dataset_settings(self.recipe), self.recipe.rollouts.serve
        build_dataset(self._runs_to_train_on(), settings, self.folder / "dataset", serving)

    def training(self) -> None:
        assert self.recipe.train
        self._train(Rows(self.folder / "dataset", self.recipe.train), self.folder / "checkpoint")

    def improvement(self) -> None:
        SelfImprovement(self.recipe, self.folder, self._runs_to_train_on(), self._train).run()

    def orpo(self) -> None:
        recipe = self.recipe
        chosen = read_summary(self.folder).chosen if recipe.iterations else 0
        settings = recipe.orpo_settings(str(home_of(self.folder, chosen) / "checkpoint"))
        alike = dataset_settings(recipe).model_dump(include={*Decontamination.model_fields})
        settings = settings.model_copy(update={"decontamination": Decontamination.parse(alike)})
        library = self.folder / "skills" if recipe.mining else None
        self._train(tasks_for(self._training_folders, library, settings), self.folder / REINFORCED)

    def evaluation(self) -> None:
        checkpoint = self.folder / "checkpoint"
        tuned, job = served_model(str(checkpoint), TUNED), read_job(checkpoint)
        assert job
        base = served_model(str(job.base()), BASE)
        origin = structs.replace(base.origin, stand_in=base_label(job.parsed.base_model))
        base = served_alike(replace(base, origin=origin), tuned.template_kwargs, tuned.sampling)
        plans = self.all_evaluations()
        if self.is_pilot:
            plans = [sampled_once(work, self.recipe.pilot.eval_tasks) for work in plans]
        runs, logs = self.folder / "eval", self.folder / "logs"
        models = {str(job.base()): base, str(checkpoint): tuned}
        controlled = [TUNED, REINFORCED]
        if self.recipe.iterations:
            summary = read_summary(self.folder)
            controlled.append(summary.iterations[summary.chosen].name)
            for each in (each for each in summary.iterations[1:] if each.weights):
                trained = str(home_of(self.folder, each.number) / "checkpoint")
                models[trained] = served_model(trained, each.name)
        if self.recipe.orpo:
            reinforced = str(self.folder / REINFORCED)
            models[reinforced] = served_model(reinforced, REINFORCED)
        self.eval_runs = asyncio.run(
            evaluate_models(models, plans, self.recipe.serve, runs, logs, controlled)
        )

    @property
    def _training_folders(self) -> list[Path]:
        return self.recipe.train_tasks.folders(self.root / "tasks" / TRAINING)

    def _runs_to_train_on(self) -> list[Path]:
        if not self.recipe.resft:
            return self.rollout_runs
        return [self.folder / run for run in read_text(self.folder / RECOVERIES).splitlines()]

    def _check_against_new_benchmarks(self) -> None:
        """Checking a dataset reads all its runs, which a job need not repeat at each requeue."""
        card = read_card(self.folder / "dataset")
        if card and checked_benchmarks(self.recipe).differ_from(card.decontamination):
            self.dataset()

    def _train(self, data: TrainingData, folder: Path) -> None:
        in_child("training", partial(train_or_follow, data, folder, self.ranks))

    def _store_recipe(self, folder: Path) -> None:
        recipe = self.recipe.model_dump(mode="json", exclude={"slurm"})
        write_json(folder / RECIPE, {"format": FORMAT, "recipe": recipe})

    async def _make_tasks(self, drafts: Mapping[str, list[Draft]]) -> None:
        recipe, home, lost = self.recipe, self.root / "tasks", 0
        may_grow = read_card(self.root / "dataset") is None
        settings = recipe.rollouts.model_copy(update={"backend": recipe.backend})
        async with TaskResources(settings) as resources:
            for name, source in task_sets(recipe).items():
                is_open = may_grow or name != TRAINING
                lost += await _make_set(source, drafts[name], resources, home / name, is_open)
        require_finished(lost)

    def _with_wiring(self, work: Callable[[CommandWiring], Awaitable[T]]) -> T:
        async def run() -> T:
            async with CommandWiring(self.folder / "logs", self.recipe.rollouts.serve) as wiring:
                return await work(wiring)

        return asyncio.run(run())

    def _teachers(self, wiring: CommandWiring) -> dict[str, tuple[RunSettings, ModelSource | None]]:
        """By name, each one's settings, and its source if it is a checkpoint."""
        teachers, home = self.recipe.every_teacher(), self.folder / "rollouts"
        return {
            name: (settings, wiring.teacher(teachers[name], settings.model, home / name))
            for name, settings in self.recipe.rollout_settings().items()
        }

    async def _roll_out(self, wiring: CommandWiring) -> None:
        plan, dataset = self.all_rollouts(), self.folder / "dataset"
        if self.is_pilot:
            plan = sampled(plan, self.recipe.pilot.train_tasks)
        async with AsyncExitStack() as stack:
            tasks = await plan.open(stack)
            batches = [
                wiring.batch(tasks, settings, self.folder / "rollouts" / name, served, plan)
                for name, (settings, served) in self._teachers(wiring).items()
            ]
            made = dataset if read_card(dataset) else None
            await complete(batches, self.recipe.max_lost_share, made)


@contextmanager
def _stage(name: Stage) -> Iterator[None]:
    notify(f"== {name}")
    started = time.monotonic()
    yield
    notify(f"== {name} took {time.monotonic() - started:.0f} s")


async def _make_set(
    source: TaskSource, more: list[Draft], resources: TaskResources, folder: Path, may_grow: bool
) -> int:
    """Returns how many of its tasks could not be fetched."""
    if source.path:
        return 0
    drafts = [*planned_drafts(source, folder.name), *more]
    have, wanted = {path.name for path in task_folders(folder)}, {draft.name for draft in drafts}
    changes = [f"{name} is no longer in the recipe" for name in sorted(have - wanted)]
    if have and not may_grow:
        new = wanted - have - {path.name for path in (folder / REJECTED).glob("*")}
        changes += [f"{name} is new since the dataset" for name in sorted(new)]
        # One that lacked a package is not tried again, since the rollouts would refuse it.
        drafts = [draft for draft in drafts if draft.name in have or draft not in more]
    refuse_changes(folder, changes)
    decided = await make_tasks(drafts, resources, source, folder)
    splits = describe_splits(split_counts(folder)) if source.hold_out else []
    notify("\n".join([describe_decisions(decided, folder), *splits]))
    return len(drafts) - len(decided)
