"""Divides the sources of a recipe's collections among its sets of tasks."""

from collections.abc import Iterable
from pathlib import Path

from redraft.recipes.plans import HELD_OUT, STOPPING, TRAINING
from redraft.recipes.recipe import Recipe
from redraft.recipes.task_source import TaskSource
from redraft_core.base.errors import UsageError
from redraft_core.base.files import checksum
from redraft_synth.admission.drafts import Draft
from redraft_synth.sources.builtin import builtin_drafts
from redraft_synth.sources.collections.choosing import collection_drafts
from redraft_tasks.registry import spec_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import by_kind, find_track

HELD_OUT_SHARE = 0.1


def task_sets(recipe: Recipe) -> dict[str, TaskSource]:
    """By the names of their folders."""
    sets = {
        TRAINING: recipe.train_tasks,
        HELD_OUT: recipe.eval_tasks,
        STOPPING: recipe.stopping_tasks,
    }
    return {name: each for name, each in sets.items() if each}


def planned_drafts(tasks: TaskSource, name: str) -> list[Draft]:
    """Those of the set `name` that come from no collection."""
    return builtin_drafts(tasks, tasks.envscaler, "held-out" if name == HELD_OUT else "training")


def collected(recipe: Recipe) -> dict[str, list[Draft]]:
    """For each set, its drafts from collections. No source is in two sets.

    Each set but the training's takes a stretch of the sources' hashes, so a source stays on its
    side when collections are added. A draft that failed to download has no source, and is kept.
    """
    sets, data_root = task_sets(recipe), recipe.rollouts.data_root
    drafts = {
        name: collection_drafts(own.collected, data_root, own.variants or 1, own.seed)
        for name, own in sets.items()
    }
    if not any(drafts.values()):
        return drafts
    owners = {source: name for name, own in sets.items() for source in _other_sources(own)}
    own_tracks = [name for name in recipe.tracks if not spec_named(name)]
    owners |= dict.fromkeys(_sources_in(own_tracks), "tracks")
    start = 0.0
    for name in [*(name for name in sets if name != TRAINING), TRAINING]:
        share = (sets[name].share or HELD_OUT_SHARE) * bool(drafts[name])
        for source in {draft.source.casefold() for draft in drafts[name]}:
            if name == TRAINING or (_place(source) - start) % 1 < share:
                owners.setdefault(source, name)
        start += share
        own = [d for d in drafts[name] if not d.source or owners.get(d.source.casefold()) == name]
        if drafts[name] and not own:
            raise UsageError(
                f"No source of {', '.join(sets[name].collected)} is left for the {name} tasks. "
                "Change `share`, or name more collections."
            )
        drafts[name] = own
    return drafts


def _place(source: str) -> float:
    return int(checksum(source)[:12], 16) / 16**12


def _other_sources(tasks: TaskSource) -> list[str]:
    planned = {} if tasks.path else tasks.builtin_tasks()
    return [*_sources_in(tasks.folders()), *(source.casefold() for source, *_ in planned.values())]


def _sources_in(folders: Iterable[str | Path]) -> list[str]:
    tracks = (find_track(name, RunSettings()) for folder in folders for name in by_kind(folder))
    return [source.casefold() for track in tracks for source in track.sources()]
