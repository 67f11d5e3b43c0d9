"""`download`."""

import asyncio
import re
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.commands.flags.common import Assignments, only_given
from redraft.commands.output import DryRun, Json, print_json, print_result
from redraft.settings.environment import resolve
from redraft.wiring import arex
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError, suggest
from redraft_core.settings.presets import assignments, load_preset
from redraft_core.store.checkpoint import require_train_extra, stage_model
from redraft_synth.sources.collections import collection_named
from redraft_synth.sources.collections.choosing import download_plan, download_whole
from redraft_tasks.family import Fetched
from redraft_tasks.registry import all_specs, spec_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import family_of_track
from redraft_tasks.workspace.dependencies import stage_dependencies, staging_folder

Plan = dict[str, Any]
Supplies = dict[Path, RunSettings]
"""The settings that name packages or pretrained models, by the folder that stages those."""


def download(
    *names: Annotated[
        str,
        Parameter(
            help="Tracks or collections from `redraft list`. Default: the four research benchmarks."
        ),
    ],
    recipe: Annotated[
        str | None, Parameter(help="Fetch all that this recipe needs, for nodes without a network.")
    ] = None,
    overrides: Assignments = (),
    every: Annotated[
        bool, Parameter(name="--all", help="Fetch the four research benchmarks and `frontier-cs`.")
    ] = False,
    only_list: Annotated[
        bool, Parameter(name="--list", help="Show which tracks you have, and fetch nothing.")
    ] = False,
    data_root: Annotated[
        Path | None, Parameter(help="The folder to download to. Default: `data`.")
    ] = None,
    tasks: Annotated[
        str | None,
        Parameter(help="Fetch only these competitions of `mle-lite`, separated by commas."),
    ] = None,
    revision: Annotated[
        str | None, Parameter(help="The commit or branch of the source to fetch.")
    ] = None,
    source: Annotated[
        str | None,
        Parameter(
            help="A mirror to fetch from: a git repository for `frontier-cs`, and otherwise a "
            "file's URL."
        ),
    ] = None,
    force: Annotated[
        bool, Parameter(help="Fetch a research benchmark or a model's weights again.")
    ] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    if recipe:
        if names or every or only_list or data_root or tasks or revision or source:
            raise UsageError("With --recipe, change what is fetched through --set.")
        plans, supplies = _for_recipe(recipe, overrides)
        _fetch_all(plans, supplies, None, force, dry_run, json)
        return
    if names and every:
        raise UsageError("Name tracks or give --all, and not both.")
    flags = assignments(overrides) | only_given(data_root=data_root, tasks=tasks)
    settings = resolve(RunSettings, flags, arex.from_environment())
    usual = [*_fetched("by default"), *(_fetched("with --all") if every else [])]
    usual = _fetched() if only_list else usual
    supplies = {} if only_list else _supplies([settings])
    plans = {
        name: download_plan(name, settings.data_root)
        if collection_named(name)
        else _track_plan(name, source, revision, settings)
        for name in map(arex.track_name, names or ([] if supplies and not every else usual))
    }
    _refuse_idle_flags(plans.keys(), settings, source, revision)
    if only_list and not dry_run:
        for plan in plans.values():
            plan["is_here"] = any(plan["path"].glob("[!.]*"))
        width = max(map(len, plans)) + 2
        lines = (
            f"{name:<{width}}{'here' if plan['is_here'] else '-':<6}{_about(name)}"
            for name, plan in plans.items()
        )
        print_result(json, plans, "\n".join(lines))
        return
    _fetch_all(plans, supplies, source, force, dry_run, json)


def _about(name: str) -> str:
    return (collection_named(name) or all_specs()[name]).about


def _fetched(when: Fetched = None) -> list[str]:
    """The tracks that have a download, or those of them that are fetched at that time."""
    return [n for n, spec in all_specs().items() if spec.fetched and when in (None, spec.fetched)]


def _refuse_idle_flags(
    names: Set[str], settings: RunSettings, source: str | None, revision: str | None
) -> None:
    if (source or revision) and any(map(collection_named, names)):
        raise UsageError("A collection is pinned, and takes neither --source nor --revision.")
    if source and len(names) > 1:
        raise UsageError("--source is for one track at a time.")
    listed = " or ".join(by_task := _fetched("by task"))
    if (source or revision) and not names - {*by_task}:
        raise UsageError(f"--source and --revision are for a track other than {listed}.")
    if settings.tasks and names.isdisjoint(by_task):
        raise UsageError(f"--tasks is for {listed}. The other tracks come whole.")


def _for_recipe(name: str, overrides: Sequence[str]) -> tuple[dict[str, Plan], Supplies]:
    from redraft.recipes.plans import track_plan
    from redraft.recipes.recipe import Recipe
    from redraft.recipes.task_sets import task_sets
    from redraft_serving.model import is_gguf

    recipe = resolve(Recipe, assignments(overrides), load_preset("recipes", name), name)
    tracks = {track: settings for track, (settings, _) in track_plan(recipe).items()}
    plans: dict[str, Plan] = {recipe.train.base_model: {"kind": "weights"}} if recipe.train else {}
    plans |= {name: {"kind": "weights"} for name in recipe.checkpoints() if not is_gguf(name)}
    for track, settings in tracks.items():
        if not family_of_track(track).reads("data_root"):
            notify(f"Note: {track} comes with its harness, which you install yourself.")
        elif track in _fetched() and not settings.data_path:
            plans[track] = _track_plan(track, None, None, settings)
    for name in (name for tasks in task_sets(recipe).values() for name in tasks.collected):
        plans[name] = download_plan(name, recipe.rollouts.data_root)
    runs = [*recipe.rollout_settings().values(), *tracks.values()]
    runs += [recipe.held_out_settings()] if recipe.eval_tasks else []
    return plans, _supplies(runs)


def _supplies(runs: Sequence[RunSettings]) -> Supplies:
    return {folder: each for each in runs if (folder := staging_folder(each))}


def _fetch_all(
    plans: dict[str, Plan],
    supplies: Supplies,
    source: str | None,
    force: bool,
    dry_run: bool,
    json: bool,
) -> None:
    for folder, settings in supplies.items():
        wanted = settings.model_dump(include={"packages", "pretrained"})
        plans[f"supplies-{folder.name}"] = {"kind": "supplies", "path": folder, **wanted}
    if dry_run:
        print_json(plans)
        return
    for name, plan in plans.items():
        notify(f"Fetching {name}.")
        if plan["kind"] == "supplies":
            asyncio.run(stage_dependencies(supplies[plan["path"]], plan["path"]))
        elif plan["kind"] == "collection":
            download_whole(name, plan["data_root"])
        elif plan["kind"] == "weights":
            plan["path"] = _weights(name, force)
        else:
            plan |= all_specs()[name].download(plan, source, force)
    lines = [f"{name} is in {plan['path']}." for name, plan in plans.items()]
    print_result(json, plans, "\n".join(lines) or "There is nothing to fetch.")


def _weights(name: str, force: bool) -> Path:
    from redraft_train.base_models import RANDOM_MODEL, find_base

    require_train_extra()
    return find_base(name) if name == RANDOM_MODEL else stage_model(name, force)


def _track_plan(name: str, source: str | None, revision: str | None, settings: RunSettings) -> Plan:
    if source and re.match(r"(?i)https?://[^/]*@", source):
        raise UsageError(
            "--source must hold no login. Use git's credential helper, or HF_ENDPOINT and HF_TOKEN."
        )
    spec = spec_named(name)
    if not (origin := spec and spec.download_plan(settings, source, revision)):
        raise UsageError(f"There is no download '{name}'. {suggest(name, _fetched())}")
    return {"kind": "track", "path": settings.data_root / name, **origin}
