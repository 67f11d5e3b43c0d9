"""Runs a recipe. Stages meet through files, and each skips what it has already done."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from redraft.agents import plan_batch, raise_for_failures, run_batches
from redraft.preflight import check_recipe
from redraft.recipe import Recipe, TaskSource
from redraft_core.batch import Batch
from redraft_core.checkpoint import CheckpointInfo
from redraft_core.children import in_child
from redraft_core.console import say
from redraft_core.dataset import Card, read_card
from redraft_core.files import FORMAT, checksum, claim, refuse_changes, write_json
from redraft_core.protocols import Origin, Task
from redraft_core.run import RECIPE, Case
from redraft_core.settings import Control, RunSettings
from redraft_serving.server import ServedModel, serve
from redraft_synth.dataset.build import make_dataset
from redraft_synth.making import REJECTED, builtin_drafts, describe_decisions, make_tasks
from redraft_tasks.opener import Opener
from redraft_tasks.tracks import by_kind, find_track, open_track, task_folders
from redraft_train.base_models import base_label, find_base
from redraft_train.sft import fine_tune


def run_recipe(recipe: Recipe, folder: Path) -> tuple[Card, list[Path]]:
    """Returns the dataset's card, and the evaluation's runs."""
    stored = {"format": FORMAT, "recipe": recipe.model_dump(mode="json")}
    with _stage("checks"):
        check_recipe(recipe, folder)
    with claim(folder, RECIPE):
        if not (folder / RECIPE).exists():
            write_json(folder / RECIPE, stored)
        with _stage("tasks"):
            train_tasks, eval_tasks = asyncio.run(_all_tasks(recipe, folder))
        with _stage("rollouts"):
            rollouts = asyncio.run(_roll_out(train_tasks, recipe, folder))
        with _stage("dataset"):
            card = make_dataset(rollouts, recipe.dataset, folder / "dataset")
        runs = []
        if recipe.train and eval_tasks:
            with _stage("training"):
                train = partial(fine_tune, folder / "dataset", recipe.train, folder / "checkpoint")
                info = in_child("training", train)
            with _stage("evaluation"):
                runs = asyncio.run(_evaluate(eval_tasks, info, recipe, folder))
        write_json(folder / RECIPE, stored)  # By now every stage has accepted any change.
        return card, runs


@contextmanager
def _stage(name: str) -> Iterator[None]:
    say(f"== {name}")
    started = time.monotonic()
    yield
    say(f"== {name} took {time.monotonic() - started:.0f} s")


async def _all_tasks(recipe: Recipe, folder: Path) -> tuple[Path, Path | None]:
    home, may_grow = folder / "tasks", read_card(folder / "dataset") is None
    async with Opener(recipe.rollouts.model_copy(update={"backend": recipe.backend})) as opener:
        training = await _tasks(recipe.train_tasks, opener, home / "training", may_grow)
        if recipe.eval_tasks is None:
            return training, None
        return training, await _tasks(recipe.eval_tasks, opener, home / "held-out", True)


async def _tasks(source: TaskSource, opener: Opener, folder: Path, may_grow: bool) -> Path:
    if source.path:
        return source.path
    have, wanted = {path.name for path in task_folders(folder)}, source.builtin_tasks().keys()
    changes = [f"{name} is no longer in the recipe" for name in sorted(have - wanted)]
    if have and not may_grow:
        new = wanted - have - {path.name for path in (folder / REJECTED).glob("*")}
        changes += [f"{name} is new since the dataset" for name in sorted(new)]
    refuse_changes(folder, changes)
    decided = await make_tasks(builtin_drafts(source), opener, source, folder)
    say(describe_decisions(decided, folder))
    return folder


@asynccontextmanager
async def _open(tasks: Path, settings: RunSettings) -> AsyncIterator[dict[str, Sequence[Task]]]:
    async with AsyncExitStack() as stack:
        tracks = [find_track(name, settings) for name in by_kind(tasks)]
        yield {t.name: await stack.enter_async_context(open_track(t, settings)) for t in tracks}


async def _roll_out(tasks: Path, recipe: Recipe, folder: Path) -> list[Path]:
    teachers = recipe.rollout_settings()
    async with _open(tasks, next(iter(teachers.values()))) as tracks:
        batches = [plan_batch(tracks, s, folder / "rollouts" / n) for n, s in teachers.items()]

        def failed() -> set[Case]:
            return {case for batch in batches for case in batch.failed()}

        failed_before = failed()
        if not read_card(folder / "dataset"):
            await run_batches(batches)
        elif any(set(batch.unfinished()) - failed_before for batch in batches):
            refuse_changes(folder / "dataset", ["it was made from fewer rollouts"])
    # A case that always fails, say at a content filter, must not block the recipe for good.
    raise_for_failures(len(failed() - failed_before))
    if lost := failed():
        say(f"Warning: {len(lost)} rollouts failed twice, and are left out of the dataset.")
    return [batch.folder for batch in batches]


async def _evaluate(tasks: Path, info: CheckpointInfo, recipe: Recipe, folder: Path) -> list[Path]:
    base = Origin(checksum([info.base_model, info.template_kwargs]), base_label(info.base_model))
    controls = [None, *dict.fromkeys(recipe.eval.controls)]
    settings = recipe.eval.model_copy(update={"backend": recipe.backend})
    async with _open(tasks, settings) as tracks:
        evaluate = partial(_evaluate_model, tracks=tracks, info=info, recipe=recipe, folder=folder)
        return await evaluate("base", base, [None]) + await evaluate("tuned", info.origin, controls)


async def _evaluate_model(
    name: str,
    origin: Origin,
    controls: Sequence[Control | None],
    tracks: Mapping[str, Sequence[Task]],
    info: CheckpointInfo,
    recipe: Recipe,
    folder: Path,
) -> list[Path]:
    shared = recipe.eval.model_dump(exclude={"controls"}) | {"backend": recipe.backend}
    runs = {c: folder / "eval" / (f"{name}-{c}" if c else name) for c in controls}

    def plan(control: Control | None, base_url: str | None = None) -> Batch:
        arm = {"model": name, "control": control, "base_url": base_url}
        return plan_batch(tracks, RunSettings.parse(shared | arm), runs[control], origin)

    if waiting := [control for control in controls if plan(control).unfinished()]:
        weights = find_base(info.base_model) if name == "base" else folder / "checkpoint"
        model = ServedModel(
            weights, name, origin, info.template_kwargs, recipe.eval, sampling_is_fixed=True
        )
        say(f"Starting the server for {name}.")
        async with serve(model, recipe.serve, folder / "logs" / f"serve-{name}.log") as server:
            for control in waiting:
                await server.unless_it_crashes(run_batches([plan(control, server.base_url)]))
    return list(runs.values())
