"""Runs a recipe. Stages meet through files, and each skips what it has already done."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from redraft.agents import connect, plan_batch, raise_for_failures, run_batch
from redraft.recipe import Recipe, TaskSource
from redraft_core.batch import Batch
from redraft_core.checkpoint import read_info
from redraft_core.console import say
from redraft_core.dataset import read_card
from redraft_core.errors import UsageError
from redraft_core.files import FORMAT, claim, refuse_changes, write_json
from redraft_core.protocols import Task
from redraft_core.sandbox.backends import make_sandbox
from redraft_core.settings import Control, RunSettings
from redraft_serving.server import ServedModel, serve
from redraft_serving.settings import ServeSettings
from redraft_synth.dataset import make_dataset
from redraft_synth.table_tasks import make_tasks
from redraft_tasks.folders import find_tasks, open_tracks
from redraft_tasks.ml.task import SUBMIT
from redraft_train.base_models import base_label, find_base
from redraft_train.sft import check_base_model, fine_tune

RECIPE = "recipe.json"


def run_recipe(recipe: Recipe, folder: Path) -> list[Path]:
    """Returns the evaluation's runs."""
    teacher = recipe.rollouts.model_copy(update={"backend": recipe.backend})
    with _stage("checks"):
        _check(recipe, teacher, folder)
    with claim(folder, RECIPE):
        write_json(folder / RECIPE, {"format": FORMAT, "recipe": recipe.model_dump(mode="json")})
        with _stage("tasks"):
            train_tasks = _tasks(recipe.train_tasks, folder / "tasks" / "training")
            eval_tasks = _tasks(recipe.eval_tasks, folder / "tasks" / "held-out")
        with _stage("rollouts"):
            asyncio.run(_roll_out(train_tasks, teacher, folder))
        with _stage("dataset"):
            make_dataset([folder / "rollouts"], recipe.dataset, folder / "dataset")
        with _stage("training"):
            fine_tune(folder / "dataset", recipe.train, folder / "checkpoint")
        with _stage("evaluation"):
            return asyncio.run(_evaluate(eval_tasks, recipe, folder))


@contextmanager
def _stage(name: str) -> Iterator[None]:
    say(f"== {name}")
    started = time.monotonic()
    yield
    say(f"== {name} took {time.monotonic() - started:.0f} s")


def _check(recipe: Recipe, teacher: RunSettings, folder: Path) -> None:
    """Find in seconds what would otherwise stop a later stage."""
    held_out = _sources(recipe.eval_tasks)
    if recipe.eval.start_index >= len(held_out):
        raise UsageError(f"There are only {len(held_out)} eval_tasks. Lower eval.start_index.")
    if shared := set(_sources(recipe.train_tasks)) & set(held_out):
        raise UsageError(
            f"train_tasks and eval_tasks share {', '.join(sorted(shared))}, "
            "so the evaluation would not be held out. Give them different sources."
        )
    make_sandbox(recipe.backend)
    if not read_card(folder / "dataset"):
        asyncio.run(_check_teacher(teacher))
    if not read_info(folder / "checkpoint"):
        check_base_model(recipe.train, with_tools=teacher.actions == "tools")


async def _check_teacher(teacher: RunSettings) -> None:
    async with connect(teacher, [SUBMIT] if teacher.actions == "tools" else []):
        pass


def _sources(source: TaskSource) -> list[str]:
    """The source of each task, before any is made."""
    if source.path:
        return [task.spec.source for task in find_tasks(source.path)]
    return list(source.tables) * source.variants


def _tasks(source: TaskSource, folder: Path) -> Path:
    if source.path:
        return source.path
    made = make_tasks(source, folder)
    dropped = sorted(set(folder.glob("[!.]*")) - set(made))
    refuse_changes(folder, [f"the task {path.name} is no longer in the recipe" for path in dropped])
    return folder


async def _roll_out(tasks: Path, teacher: RunSettings, folder: Path) -> None:
    async with open_tracks([tasks], teacher.backend) as tracks:
        batch = plan_batch(tracks, teacher, folder / "rollouts")
        if batch.unfinished() and read_card(folder / "dataset"):
            refuse_changes(folder, ["its dataset was made from fewer rollouts"])
        raise_for_failures(await run_batch(batch))


async def _evaluate(tasks: Path, recipe: Recipe, folder: Path) -> list[Path]:
    async with open_tracks([tasks], recipe.backend) as tracks:
        runs = await _evaluate_model("base", [None], tracks, recipe, folder)
        controls = [None, *dict.fromkeys(recipe.eval.controls)]
        return runs + await _evaluate_model("tuned", controls, tracks, recipe, folder)


async def _evaluate_model(
    name: str,
    controls: Sequence[Control | None],
    tracks: Mapping[str, Sequence[Task]],
    recipe: Recipe,
    folder: Path,
) -> list[Path]:
    base_model, checkpoint = recipe.train.base_model, folder / "checkpoint"
    info = read_info(checkpoint)
    assert info
    stand_in = info.stand_in if name == "tuned" else base_label(base_model)
    shared = recipe.eval.model_dump(exclude={"controls"}) | {
        "model": name,
        "backend": recipe.backend,
    }
    runs = {c: folder / "eval" / (f"{name}-{c}" if c else name) for c in controls}

    def plan(control: Control | None, base_url: str | None = None) -> Batch:
        settings = RunSettings.parse(shared | {"control": control, "base_url": base_url})
        return plan_batch(tracks, settings, runs[control], stand_in)

    if waiting := [control for control in controls if plan(control).unfinished()]:
        weights = checkpoint if name == "tuned" else find_base(base_model, folder)
        model = ServedModel(
            weights, name, info.template_kwargs, recipe.eval, sampling_is_fixed=True
        )
        say(f"Starting the server for {name}.")
        settings = ServeSettings.parse({"port": 0} | recipe.serve.model_dump(exclude_unset=True))
        async with serve(model, settings, folder / "logs" / f"serve-{name}.log") as server:
            for control in waiting:
                await server.unless_it_crashes(run_batch(plan(control, server.base_url)))
    return list(runs.values())
