"""`download`."""

import asyncio
import re
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.commands.output import Assignments, DryRun, Json, print_json, print_result
from redraft.settings.environment import resolve
from redraft.wiring import arex
from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError, suggest
from redraft_core.settings.presets import assignments, load_preset
from redraft_core.store.checkpoint import require_train_extra, stage_model
from redraft_graders.mle.official import Mlebench
from redraft_tasks.families.competitions.lite import LITE
from redraft_tasks.families.harness.catalogue import HARNESSES
from redraft_tasks.families.problems import frontier
from redraft_tasks.families.research import sets
from redraft_tasks.families.research.download import download as download_benchmark
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import FRONTIER_CS, MLE_LITE, TRACKS
from redraft_tasks.workspace.dependencies import stage_dependencies, staging_folder

_FETCHABLE = [name for name in TRACKS if name not in (sets.QUESTIONS, *HARNESSES)]
Plan = dict[str, Any]


def download(
    *names: Annotated[str, Parameter(help="Tracks. Default: the four research benchmarks.")],
    recipe: Annotated[
        str | None, Parameter(help="All that this recipe needs on nodes without a network.")
    ] = None,
    overrides: Assignments = (),
    every: Annotated[bool, Parameter(name="--all", help="Those four, and frontier-cs.")] = False,
    only_list: Annotated[bool, Parameter(name="--list", help="Show what is here.")] = False,
    data_root: Annotated[Path | None, Parameter(help="Where tracks go. Default: data.")] = None,
    tasks: Annotated[str | None, Parameter(help="Only these competitions of mle-lite.")] = None,
    revision: Annotated[str | None, Parameter(help="A commit or branch of the source.")] = None,
    source: Annotated[
        str | None, Parameter(help="A mirror: a git repository for frontier-cs, else a file's URL.")
    ] = None,
    force: Annotated[bool, Parameter(help="Fetch a research benchmark or weights again.")] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    if recipe:
        if names or every or only_list or data_root or tasks or revision or source:
            raise UsageError("With --recipe, change what is fetched through --set.")
        _for_recipe(recipe, overrides, force, dry_run, json)
        return
    if names and every:
        raise UsageError("Name tracks or give --all, and not both.")
    flags = {key: value for key, value in (("data_root", data_root), ("tasks", tasks)) if value}
    settings = resolve(RunSettings, assignments(overrides) | flags, arex.from_environment())
    usual = _FETCHABLE if only_list else [*sets.BENCHMARKS, *([FRONTIER_CS] if every else [])]
    supplies = {} if only_list else _supplies([settings])
    plans = {
        name: _track_plan(name, source, revision, settings)
        for name in map(arex.track_name, names or ([] if supplies and not every else usual))
    }
    _refuse_idle_flags(plans.keys(), settings, source, revision)
    if only_list and not dry_run:
        for plan in plans.values():
            plan["is_here"] = any(plan["path"].glob("[!.]*"))
        lines = (
            f"{n:<14}{'here' if p['is_here'] else '-':<6}{TRACKS[n]}" for n, p in plans.items()
        )
        print_result(json, plans, "\n".join(lines))
        return
    _fetch_all(plans, supplies, source, force, dry_run, json)


def _refuse_idle_flags(
    names: Set[str], settings: RunSettings, source: str | None, revision: str | None
) -> None:
    if source and len(names) > 1:
        raise UsageError("--source is for one track at a time.")
    if (source or revision) and not names - {MLE_LITE}:
        raise UsageError(f"--source and --revision are for a track other than {MLE_LITE}.")
    if settings.tasks and MLE_LITE not in names:
        raise UsageError(f"--tasks is for {MLE_LITE}. The other tracks come whole.")


def _for_recipe(
    name: str, overrides: Sequence[str], force: bool, dry_run: bool, json: bool
) -> None:
    from redraft.recipes.plans import track_plan
    from redraft.recipes.recipe import Recipe
    from redraft_serving.model import is_gguf

    recipe = resolve(Recipe, assignments(overrides), load_preset("recipes", name), name)
    tracks = {track: settings for track, (settings, _) in track_plan(recipe).items()}
    plans = {recipe.train.base_model: {"kind": "weights"}} if recipe.train else {}
    served = filter(None, (teacher.checkpoint for teacher in recipe.every_teacher().values()))
    plans |= {name: {"kind": "weights"} for name in served if not is_gguf(name)}
    for track, settings in tracks.items():
        if track in HARNESSES:
            notify(f"Note: {track} comes with its harness, which you install yourself.")
        elif track in _FETCHABLE and not settings.data_path:
            plans[track] = _track_plan(track, None, None, settings)
    runs = [*recipe.rollout_settings().values(), *tracks.values()]
    runs += [recipe.held_out_settings()] if recipe.eval_tasks else []
    _fetch_all(plans, _supplies(runs), None, force, dry_run, json)


def _supplies(runs: Sequence[RunSettings]) -> dict[Path, RunSettings]:
    return {folder: each for each in runs if (folder := staging_folder(each))}


def _fetch_all(
    plans: dict[str, Plan],
    supplies: dict[Path, RunSettings],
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
        elif plan["kind"] == "weights":
            plan["path"] = _weights(name, force)
        elif name == FRONTIER_CS:
            plan["checksum"] = frontier.download(plan["path"], plan["source"], plan["revision"])
        elif name == MLE_LITE:
            asyncio.run(_prepare(Mlebench(plan["path"]), plan["competitions"]))
        else:
            receipt = download_benchmark(name, plan["path"], source, plan["revision"], force)
            plan |= {"checksum": receipt.sha256, "questions": receipt.questions}
            if receipt.questions != (size := sets.BENCHMARKS[name].size):
                notify(
                    f"Warning: {name} has {receipt.questions} questions, and should have {size}."
                )
    lines = [f"{name} is in {plan['path']}." for name, plan in plans.items()]
    print_result(json, plans, "\n".join(lines) or "There is nothing to fetch.")


def _weights(name: str, force: bool) -> Path:
    from redraft_train.base_models import RANDOM_MODEL, find_base

    require_train_extra()
    return find_base(name) if name == RANDOM_MODEL else stage_model(name, force)


def _track_plan(name: str, source: str | None, revision: str | None, settings: RunSettings) -> Plan:
    origin = _origin(name, source, revision, settings)
    return {"kind": "track", "path": settings.data_root / name, **origin}


def _origin(
    name: str, source: str | None, revision: str | None, settings: RunSettings
) -> dict[str, Any]:
    if harness := HARNESSES.get(name):
        raise UsageError(
            f"{name} comes with its harness. Set {harness.variable} to {harness.set_up}."
        )
    if name not in _FETCHABLE:
        raise UsageError(f"There is no download '{name}'. {suggest(name, _FETCHABLE)}")
    if source and re.match(r"(?i)https?://[^/]*@", source):
        raise UsageError(
            "--source must hold no login. Use git's credential helper, or HF_ENDPOINT and HF_TOKEN."
        )
    if name == FRONTIER_CS:
        if source and re.match(r"(?i)https?://.*\?", source):
            raise UsageError("git stores --source, so it may hold no query.")
        return {"source": source or frontier.SOURCE, "revision": revision or frontier.REVISION}
    if name == MLE_LITE:
        return {"competitions": settings.choose(MLE_LITE, LITE)}
    revision = revision or "main"
    shown = source and source.partition("?")[0]  # A signed address has its key there.
    return {"source": shown or sets.BENCHMARKS[name].url(revision), "revision": revision}


async def _prepare(official: Mlebench, names: list[str]) -> None:
    """One competition that Kaggle withholds does not stop the others."""
    missed = []
    for number, competition in enumerate(await official.describe(names), 1):
        notify(f"Competition {number}/{len(names)}: {competition.id}")
        try:
            if not official.is_ready(competition):
                await official.prepare(competition.id)
        except Failure:
            missed.append(competition.id)
    if missed:
        raise Failure(
            "download",
            f"mlebench could not prepare {', '.join(missed)}; its messages are above. Kaggle needs "
            "your key in ~/.kaggle/kaggle.json, and the rules accepted at "
            f"https://www.kaggle.com/c/{missed[0]}/rules. For a competition whose page offers no "
            "way to accept them, see https://github.com/openai/mle-bench/issues/14. "
            "The same command goes on from here.",
        )
