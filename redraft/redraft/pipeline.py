"""Runs a recipe. Stages meet through files, and each skips what it has already done."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from redraft.agents import plan_batch, raise_for_failures, run_batch
from redraft.preflight import check_recipe
from redraft.recipe import Recipe, TaskSource
from redraft_core.batch import Batch
from redraft_core.checkpoint import CheckpointInfo
from redraft_core.children import in_child
from redraft_core.console import say
from redraft_core.dataset import read_card
from redraft_core.files import FORMAT, checksum, claim, refuse_changes, write_json
from redraft_core.protocols import Origin, Task
from redraft_core.settings import Control, RunSettings
from redraft_serving.server import ServedModel, serve
from redraft_synth.dataset.build import make_dataset
from redraft_synth.tables.tasks import make_tasks, plan_tasks
from redraft_tasks.tracks import find_track, open_track
from redraft_train.base_models import base_label, find_base
from redraft_train.sft import fine_tune

RECIPE = "recipe.json"


def run_recipe(recipe: Recipe, folder: Path) -> list[Path]:
    """Returns the evaluation's runs."""
    stored = {"format": FORMAT, "recipe": recipe.model_dump(mode="json")}
    with _stage("checks"):
        check_recipe(recipe, folder)
    with claim(folder, RECIPE):
        if not (folder / RECIPE).exists():
            write_json(folder / RECIPE, stored)
        with _stage("tasks"):
            is_used = read_card(folder / "dataset") is not None
            train_tasks = _tasks(recipe.train_tasks, folder / "tasks" / "training", not is_used)
            eval_tasks = _tasks(recipe.eval_tasks, folder / "tasks" / "held-out")
        with _stage("rollouts"):
            asyncio.run(_roll_out(train_tasks, recipe, folder))
        with _stage("dataset"):
            make_dataset([folder / "rollouts"], recipe.dataset, folder / "dataset")
        with _stage("training"):
            train = partial(fine_tune, folder / "dataset", recipe.train, folder / "checkpoint")
            info = in_child("training", train)
        with _stage("evaluation"):
            runs = asyncio.run(_evaluate(eval_tasks, info, recipe, folder))
        write_json(folder / RECIPE, stored)  # By now every stage has accepted any change.
        return runs


@contextmanager
def _stage(name: str) -> Iterator[None]:
    say(f"== {name}")
    started = time.monotonic()
    yield
    say(f"== {name} took {time.monotonic() - started:.0f} s")


def _tasks(source: TaskSource, folder: Path, may_grow: bool = True) -> Path:
    if source.path:
        return source.path
    have, wanted = set(folder.glob("[!.]*")), set(plan_tasks(source, folder))
    changes = [f"{path.name} is no longer in the recipe" for path in sorted(have - wanted)]
    if have and not may_grow:
        changes += [f"{path.name} is new since the dataset" for path in sorted(wanted - have)]
    refuse_changes(folder, changes)
    make_tasks(source, folder)
    return folder


async def _roll_out(tasks: Path, recipe: Recipe, folder: Path) -> None:
    teacher = recipe.rollouts.model_copy(update={"backend": recipe.backend})
    track = find_track(tasks, teacher)
    async with open_track(track, teacher) as opened:
        batch = plan_batch({track.name: opened}, teacher, folder / "rollouts")
        failed_before = batch.failed()
        if not read_card(folder / "dataset"):
            await run_batch(batch)
        elif set(batch.unfinished()) - failed_before:
            refuse_changes(folder / "dataset", ["it was made from fewer rollouts"])
    # A case that always fails, say at a content filter, must not block the recipe for good.
    raise_for_failures(len(batch.failed() - failed_before))
    if lost := batch.failed():
        say(f"Warning: {len(lost)} rollouts failed twice, and are left out of the dataset.")


async def _evaluate(tasks: Path, info: CheckpointInfo, recipe: Recipe, folder: Path) -> list[Path]:
    base = Origin(checksum([info.base_model, info.template_kwargs]), base_label(info.base_model))
    controls = [None, *dict.fromkeys(recipe.eval.controls)]
    settings = recipe.eval.model_copy(update={"backend": recipe.backend})
    track = find_track(tasks, settings)
    async with open_track(track, settings) as opened:
        tracks = {track.name: opened}
        runs = await _evaluate_model("base", base, [None], tracks, recipe, folder)
        return runs + await _evaluate_model("tuned", info.origin, controls, tracks, recipe, folder)


async def _evaluate_model(
    name: str,
    origin: Origin,
    controls: Sequence[Control | None],
    tracks: Mapping[str, Sequence[Task]],
    recipe: Recipe,
    folder: Path,
) -> list[Path]:
    shared = recipe.eval.model_dump(exclude={"controls"}) | {"backend": recipe.backend}
    runs = {c: folder / "eval" / (f"{name}-{c}" if c else name) for c in controls}

    def plan(control: Control | None, base_url: str | None = None) -> Batch:
        arm = {"model": name, "control": control, "base_url": base_url}
        return plan_batch(tracks, RunSettings.parse(shared | arm), runs[control], origin)

    if waiting := [control for control in controls if plan(control).unfinished()]:
        train = recipe.train
        weights = find_base(train.base_model, folder) if name == "base" else folder / "checkpoint"
        model = ServedModel(
            weights, name, origin, train.template_kwargs, recipe.eval, sampling_is_fixed=True
        )
        say(f"Starting the server for {name}.")
        async with serve(model, recipe.serve, folder / "logs" / f"serve-{name}.log") as server:
            for control in waiting:
                await server.unless_it_crashes(run_batch(plan(control, server.base_url)))
    return list(runs.values())
