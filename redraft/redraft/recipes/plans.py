"""The tasks that a recipe's rollouts and evaluation work on, in full or as a pilot's sample."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from redraft.recipes.recipe import Recipe, RecipeEval, TrackSection
from redraft_core.base.errors import UsageError
from redraft_core.loop.settings import Control
from redraft_core.store.run import MANIFEST
from redraft_synth.dataset.build import check_inputs
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.sources.levels import LEVELS, level_of
from redraft_tasks.contamination.benchmarks import Benchmarks
from redraft_tasks.family import Track
from redraft_tasks.noise.settings import NoiseSettings
from redraft_tasks.planning import RunPlan, refuse_equal_names, track_plans
from redraft_tasks.registry import benchmarks, spec_named
from redraft_tasks.selection import Selection
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_track_defaults, refuse_unfit
from redraft_tasks.tracks import by_kind, find_track, has_split

TRAINING, HELD_OUT, BASE, REINFORCED = "training", "held-out", "base", "reinforced"
STOPPING = "stopping"
T = TypeVar("T")


def tracks_in(folders: Sequence[Path], settings: RunSettings) -> list[Track]:
    tracks = [find_track(name, settings) for folder in folders for name in by_kind(folder)]
    refuse_equal_names(tracks)
    if len({track.family.has_rounds for track in tracks}) > 1:
        raise UsageError(
            "Tool tasks have one round, and so cannot share a recipe's run with other kinds. Train "
            "on both through dataset.mix, and evaluate the others under tracks."
        )
    return tracks


def rollout_plan(recipe: Recipe, tasks: Path) -> RunPlan:
    """Under the first teacher's settings. The others differ in their endpoint alone."""
    settings = next(iter(recipe.rollout_settings().values()))
    return RunPlan("", tracks_in(recipe.train_tasks.folders(tasks / TRAINING), settings), settings)


def resft_plan(recipe: Recipe, tasks: Path, policy: RunSettings) -> RunPlan:
    """On the split `resft` of each folder that has one, unless `rollouts` names what to take."""
    folders = recipe.train_tasks.folders(tasks / TRAINING)
    is_chosen = recipe.rollouts.split or recipe.rollouts.tasks
    apart = policy.model_copy(update={"split": "resft"})
    own = {f: apart if not is_chosen and has_split(f, "resft") else policy for f in folders}
    tracks = [find_track(*each) for each in own.items()]
    return RunPlan("", tracks, apart if apart in own.values() else policy)


def student_plan(recipe: Recipe, tasks: Path) -> RunPlan:
    settings = recipe.student_settings()
    return RunPlan("", tracks_in(recipe.train_tasks.folders(tasks / TRAINING), settings), settings)


def stopping_plan(recipe: Recipe, tasks: Path) -> RunPlan:
    """Without `stopping_tasks`, it holds the training tasks, of which some are then picked."""
    own, settings = recipe.stopping_tasks, stopping_settings(recipe)
    folders = (own or recipe.train_tasks).folders(tasks / (STOPPING if own else TRAINING))
    return RunPlan("", tracks_in(folders, settings), settings)


def stopping_settings(recipe: Recipe) -> RunSettings:
    """Those of `eval`, but for its choice of tasks. Tool tasks have a split for the purpose."""
    tasks = recipe.stopping_tasks or recipe.train_tasks
    own = Selection().model_dump(exclude={"data_root"}) | {"independent_budgets": False}
    own |= {"split": "selection"} if tasks.takes_noise else {}
    return recipe.held_out_settings(tasks).model_copy(update=own)


def eval_plans(recipe: Recipe, tasks: Path, runs: Path) -> list[RunPlan]:
    plans = benchmark_plans(recipe, runs)
    if recipe.eval_tasks:
        settings = recipe.held_out_settings()
        tracks = tracks_in(recipe.eval_tasks.folders(tasks / HELD_OUT), settings)
        # A run stays where it began, also when tracks are added or dropped.
        is_alone = not plans and not (runs / BASE / HELD_OUT).exists()
        name = "" if is_alone or (runs / BASE / MANIFEST).exists() else HELD_OUT
        controls = _controls(recipe.eval, tracks[0])
        plans.insert(0, RunPlan(name, tracks, settings, controls=controls))
    refuse_equal_names(track for plan in plans for track in plan.tracks)
    return plans


def track_plan(recipe: Recipe) -> dict[str, tuple[RunSettings, TrackSection]]:
    """Each track's resolved settings, and the section that they came from."""
    resolved = {}
    for typed, section in recipe.track_sections().items():
        for name in map(str, by_kind(typed)):
            if name in resolved:
                raise UsageError(f"tracks names {name} twice. Remove one of them from the recipe.")
            own = {k: v for k, v in recipe.tracks[typed].items() if k not in ("serve", "controls")}
            refuse_unfit([name], own, "Settings")
            given = section.run_settings(recipe.backend)
            if (spec := spec_named(name)) and spec.takes_noise:  # That of `eval` is for tool tasks.
                shared = NoiseSettings.model_fields.keys() - own.keys()
                given = RunSettings.parse(given.model_dump(exclude_unset=True, exclude=shared))
            resolved[name] = over_track_defaults(name, given, f"tracks.{typed}"), section
    return resolved


def benchmark_plans(recipe: Recipe, runs: Path | None = None) -> list[RunPlan]:
    resolved = track_plan(recipe)
    plans = track_plans({name: settings for name, (settings, _) in resolved.items()}, runs)
    return [
        replace(
            plan,
            controls=_controls(own, plan.tracks[0]),
            serving=own.serve,
        )
        for plan, (_, own) in zip(plans, resolved.values(), strict=True)
    ]


def _controls(section: RecipeEval, track: Track) -> Sequence[Control]:
    """Tool tasks have rounds, and so a control, only under a strategy."""
    return (
        section.fitting_controls if track.family.has_rounds or section.strategy != "chain" else ()
    )


def dataset_settings(recipe: Recipe) -> DatasetSettings:
    """Decontaminated against the very data that the evaluation reads."""
    pairs = list(recipe.dataset.benchmark_data)
    for name, section in recipe.track_sections().items():
        data = section.data_path or section.data_root / name
        is_new = name in benchmarks() and name not in recipe.dataset.benchmark_paths
        if is_new and data != recipe.dataset.data_root / name and data.exists():
            pairs.append(f"{name}={data}")
    return recipe.dataset.model_copy(update={"benchmark_data": tuple(pairs)})


def checked_benchmarks(recipe: Recipe) -> Benchmarks:
    benchmarks = check_inputs(dataset_settings(recipe), "dataset.")
    if recipe.train_tasks.takes_noise:
        benchmarks.add_tool_benchmarks()
    return benchmarks


def sampled(plan: RunPlan, size: int) -> RunPlan:
    """`size` tasks of each track and level, at even steps through its sources or its file."""
    tracks = []
    for track in plan.tracks:
        if not (track.folders or track.rows):
            raise UsageError(
                f"--pilot cannot sample {track.name}. Use --set tracks.{track.name}=false."
            )
        by_source = sorted(zip(track.sources(), track.folders, strict=True))
        by_level = ([f for _, f in by_source if level_of(f.name) == level] for level in LEVELS)
        folders = [folder for each in by_level for folder in _spread(each, size)]
        tracks.append(replace(track, folders=folders, rows=_spread(track.rows, size)))
    return replace(plan, tracks=tracks)


def sampled_once(plan: RunPlan, size: int) -> RunPlan:
    """Further seeds tell less of a track's cost than further tasks do."""
    return replace(sampled(plan, size), settings=plan.settings.model_copy(update={"seeds": 1}))


def _spread(items: Sequence[T], size: int) -> list[T]:
    size = min(size, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * size)] for n in range(size)]
