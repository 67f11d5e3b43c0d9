"""`eval --checkpoint`: gives each model a lasting name and comparable settings in one folder."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Annotated, Any, get_args

from msgspec import Meta, Struct, structs

from redraft.wiring.checkpoints import serving_of
from redraft.wiring.served import address_of, served_alike, served_model
from redraft.wiring.sources import CommandWiring
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import (
    FORMAT,
    claim,
    differences,
    read_json,
    refuse_changes,
    write_json,
)
from redraft_core.loop.settings import Control
from redraft_core.models.settings import Sampling
from redraft_core.runner.sources import ModelSource
from redraft_core.store.run import MANIFEST
from redraft_eval.run.evaluation import ComparedModel, evaluate
from redraft_serving.model import ServedModel
from redraft_serving.settings import ServeSettings
from redraft_serving.source import check_for_a_run
from redraft_tasks.planning import RunPlan

INDEX, LOGS = "checkpoints.json", "logs"


class Entry(Struct):
    checkpoint: str
    """Its folder, or its name on the hub."""
    weights: str | None
    is_tuned: bool
    settings: dict[str, Any]
    """The template arguments and default sampling that it is served with."""


class CheckpointIndex(Struct, kw_only=True):
    format: int = FORMAT
    models: dict[Annotated[str, Meta(pattern=r"^\w[\w.-]*$")], Entry]
    """By the name of its subfolder."""


async def evaluate_checkpoints(
    checkpoints: Sequence[str], plans: Sequence[RunPlan], serving: ServeSettings, folder: Path
) -> list[Path]:
    begun = {entry.checkpoint for entry in _entries(folder).values()}
    for checkpoint in checkpoints:  # Before any weights are fetched.
        if address_of(checkpoint) not in begun:
            check_for_a_run(checkpoint, serving)
    found = {address_of(checkpoint): served_model(checkpoint) for checkpoint in checkpoints}
    with claim(folder, INDEX):
        entries = _entries(folder)
        models = _register(found, entries, folder)
        write_json(folder / INDEX, CheckpointIndex(models=entries))
        return await evaluate_models(models, plans, serving, folder, folder / LOGS)


async def evaluate_models(
    models: Mapping[str, ServedModel],
    plans: Sequence[RunPlan],
    serving: ServeSettings,
    folder: Path,
    logs: Path,
    controlled: Collection[str] = (),
) -> list[Path]:
    """`models` is by checkpoint. Those named in `controlled` also run the plans' controls."""
    async with CommandWiring(logs, serving) as wiring:
        wiring.checkpoints.models |= {address_of(place): model for place, model in models.items()}

        def source_for(place: str, plan: RunPlan) -> ModelSource:
            return wiring.checkpoints.source(place, models[place], serving_of(plan, serving))

        compared = [
            ComparedModel(m.name, partial(source_for, place), m.is_tuned, m.name in controlled)
            for place, m in models.items()
        ]
        return await evaluate(plans, folder, wiring, compared)


def _entries(folder: Path) -> dict[str, Entry]:
    """A model whose runs were removed, or never began, is forgotten."""
    earlier = read_json(folder / INDEX, CheckpointIndex).models if (folder / INDEX).exists() else {}
    return {name: entry for name, entry in earlier.items() if _has_runs(folder, name)}


def _register(
    found: dict[str, ServedModel], entries: dict[str, Entry], folder: Path
) -> dict[str, ServedModel]:
    """Name the models, add them to `entries`, and serve untuned ones as the tuned ones are."""
    models, before = {}, dict(entries)
    for address, model in found.items():
        weights = model.origin.weights
        known = (n for n, e in entries.items() if address == e.checkpoint or weights == e.weights)
        name = next(known, None) or _new_name(address, found.keys() - {address}, entries)
        if name in models:
            notify(f"Note: {address} is the same model as {name}, which is evaluated once.")
            continue
        if name in before and weights != before[name].weights:
            refuse_changes(folder / name, ["the model's weights changed, or its config"])
        sampling = model.sampling.model_dump(exclude_none=True)
        settings = {"template_kwargs": dict(model.template_kwargs), "sampling": sampling}
        entries[name] = Entry(address, weights, model.is_tuned, settings)
        models[name] = replace(model, name=name)
    for name in [name for name, entry in entries.items() if not entry.is_tuned]:
        settings = _settings_of_the_tuned(entries, name) or before.get(name, entries[name]).settings
        if name in before:
            changes = differences(before[name].settings, settings)
            refuse_changes(folder / name, [f"to match the tuned model, {c}" for c in changes])
        entries[name] = structs.replace(entries[name], settings=settings)
        if name in models:
            defaults = Sampling.parse(settings["sampling"], folder / INDEX)
            models[name] = served_alike(models[name], settings["template_kwargs"], defaults)
            if any(settings.values()):
                notify(f"{name} is untuned, and is served as the tuned models are: {settings}.")
    return {entries[name].checkpoint: model for name, model in models.items()}


def _settings_of_the_tuned(entries: dict[str, Entry], untuned: str) -> dict[str, Any] | None:
    tuned = [entry for entry in entries.values() if entry.is_tuned]
    for one, other in pairwise(tuned):
        if unlike := differences(one.settings, other.settings):
            raise UsageError(
                f"{untuned} is untuned, and so is served as the tuned models are. But from "
                f"{one.checkpoint} to {other.checkpoint}, {unlike[0]}. "
                "Compare each of them with it under a --save-path of its own."
            )
    return tuned[0].settings if tuned else None


def _new_name(address: str, others: Collection[str], taken: Collection[str]) -> str:
    """The shortest end of its path that tells it from the others."""

    def end(path: str, depth: int) -> str:
        parts = Path(path.removesuffix(".gguf")).parts[-depth:]
        return re.sub(r"[^\w.-]+", "-", "-".join(parts)).strip(".-")

    depths = range(1, len(Path(address).parts) + 1)
    ends = (end(address, n) for n in depths if all(end(address, n) != end(o, n) for o in others))
    numbered = (f"{end(address, 1) or 'model'}-{n}" for n in count(2))
    return next(n for n in chain(ends, numbered) if n and n not in (*taken, LOGS, INDEX))


def _has_runs(folder: Path, name: str) -> bool:
    arms = (name, *(f"{name}-{control}" for control in get_args(Control)))
    return any(any((folder / arm).glob(f"*/{MANIFEST}")) for arm in arms)
