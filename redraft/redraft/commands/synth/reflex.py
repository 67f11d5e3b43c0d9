"""`synth skills` and `synth resft`."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from redraft.commands.flags.run import Config, RunFlags
from redraft.commands.flags.serving import (
    Checkpoint,
    ServeFlags,
    check_serve_flags,
    serving_from,
    teacher_from,
)
from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json, print_result
from redraft.recipes.recipe import MOST_LOST, LostShare
from redraft.settings.environment import resolve, values_of
from redraft.settings.tracks import track_settings
from redraft.wiring.datasets import build_dataset
from redraft.wiring.sources import HIDDEN_LOGS, CommandWiring, check_can_serve
from redraft.wiring.teachers import Teacher, overrides, read_teachers
from redraft_core.base.errors import UsageError
from redraft_core.base.files import LIBRARY, claim
from redraft_core.models.settings import RULE_BASED_POLICIES
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import merge
from redraft_core.settings.traits import defining
from redraft_core.settings.yaml_files import read_yaml
from redraft_core.store.dataset import json_lines
from redraft_core.store.library import SkillCard
from redraft_core.store.run import MANIFEST
from redraft_synth.dataset.build import SELECTION, STARTED, check_inputs
from redraft_synth.dataset.card import summary_of
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.reflex.mining import MiningStats
from redraft_synth.reflex.settings import ResftSettings, SkillSettings
from redraft_synth.reflex.stages import mine_skills, sample_recoveries, selection_in, with_analyzer
from redraft_synth.reflex.summary import describe_skills
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import by_kind, family_of_track, find_track, has_split

SEEDS = 4
Tasks = Annotated[Path, Parameter(help="A folder of tool tasks, from `redraft synth tasks`.")]
Lost = Annotated[
    LostShare,
    Parameter(
        help="The share of cases that may fail twice and be left out. One always may. With "
        "more, the command stops."
    ),
]
_STARTED = ".skills"


def skills(
    tasks: Tasks,
    /,
    *,
    mining: Annotated[SkillSettings | None, Parameter(name="*", group="Mining")] = None,
    teachers: Annotated[
        Path | None,
        Parameter(
            help="A YAML file that names the models that play, each an endpoint or a checkpoint. "
            "Default: `--model`, or else three rule-based stand-ins."
        ),
    ] = None,
    checkpoint: Checkpoint = None,
    flags: RunFlags = None,
    serve: ServeFlags = None,
    max_lost_share: Lost = MOST_LOST,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    track = tool_track(tasks)
    own = teacher_from(checkpoint, serve, values_of(flags))
    if checkpoint and teachers:
        raise UsageError("Give --checkpoint or --teachers, whose file may name checkpoints.")
    shared = policy_settings(track, flags, own, config)
    if shared.skills or shared.split != "mining" or shared.tasks:
        raise UsageError("Skills are mined from the mining split. Drop --skills, --split, --tasks.")
    members = {name: Teacher(model=name) for name in RULE_BASED_POLICIES}
    if teachers or shared.model or shared.base_url:
        members = dict(read_teachers(teachers)) if teachers else {"policy": own}
    pool = {
        name: policy_settings(track, flags, each, config, name if teachers else "")
        for name, each in members.items()
    }
    settings = with_analyzer(resolve(SkillSettings, mining), pool.values())
    check_serve_flags(serve, bool(checkpoint), pool.values(), analyzer=settings.analyzer)

    def resolved(dump: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        policies = {name: dump(each, mode="json") for name, each in pool.items()}
        return {"teachers": policies, **dump(settings, mode="json")}

    if dry_run:
        shown = resolved(Settings.model_dump)
        for name, each in members.items():
            shown["teachers"][name] |= each.how_served()
        print_json(shown)
        return
    plan = RunPlan("", [find_track(track, shared)], shared)
    # --n and --start-index choose among the mining tasks alone.
    selection = selection_in([track])

    async def mine(folder: Path) -> tuple[list[SkillCard], dict[str, MiningStats]]:
        runs = folder / "rollouts"
        async with CommandWiring(folder / HIDDEN_LOGS, serving_from(serve)) as wiring:
            policies = {
                name: (each, wiring.teacher(members[name], each.model, runs / name))
                for name, each in pool.items()
            }
            return await mine_skills(
                plan, selection, policies, settings, folder, runs, max_lost_share, wiring
            )

    with output_folder(save_path, track, resolved(defining)) as folder, claim(folder, _STARTED):
        (folder / _STARTED).touch()
        cards, all_stats = asyncio.run(mine(folder))
    found = [
        {"environment": c.env_id, **vars(all_stats[c.env_id]), "evidence": c.evidence}
        | {"skills": c.skills, "unproven": c.unproven, "why_empty": c.why_empty}
        for c in cards
    ]
    stand_in = next((card.stand_in for card in cards), None)
    checked = next((card.decontamination for card in cards), {})
    result = {
        "path": folder / LIBRARY,
        "stand_in": stand_in,
        "environments": found,
        "decontamination": checked,
    }
    print_result(json, result, "\n".join(describe_skills(cards, all_stats, folder)))


def resft(
    tasks: Tasks,
    /,
    *,
    sampling: Annotated[ResftSettings | None, Parameter(name="*", group="Recoveries")] = None,
    checkpoint: Checkpoint = None,
    flags: RunFlags = None,
    serve: ServeFlags = None,
    dataset: DatasetSettings | None = None,
    max_lost_share: Lost = MOST_LOST,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    track = tool_track(tasks)
    own = teacher_from(checkpoint, serve, values_of(flags))
    policy = policy_settings(
        track, flags, own, config, split="resft" if has_split(track, "resft") else None
    )
    if not (library := policy.skill_library):
        raise UsageError("--skills must name a library, such as the one from `synth skills`.")
    if policy.split == "evaluation":
        raise UsageError("No dataset takes the evaluation split. Drop --split.")
    model = policy.model or (None if policy.base_url else RULE_BASED_POLICIES[1])
    policy = policy.model_copy(update={"skills": None, "model": model})
    settings = with_analyzer(resolve(ResftSettings, sampling), [policy])
    rows = resolve(DatasetSettings, dataset)
    others = {"analyzer": settings.analyzer, "dataset.reviewer": rows.reviewer}
    check_serve_flags(serve, bool(checkpoint), [policy], **others)
    if shares_cap := not rows.spending_cap:
        rows = DatasetSettings.parse(rows.model_dump() | {"spending_cap": policy.spending_cap})

    def resolved(dump: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        parts = {"policy": dump(policy, mode="json"), "dataset": dump(rows, mode="json")}
        return dump(settings, mode="json") | {"skills": str(library)} | parts

    if dry_run:
        shown = resolved(Settings.model_dump)
        shown["policy"] |= own.how_served()
        print_json(shown)
        return
    plan = RunPlan("", [find_track(track, policy)], policy)
    check_inputs(rows, "--dataset.")
    check_can_serve(rows.reviewer.endpoint(), serving=serving_from(serve))

    async def sample(folder: Path) -> list[Path]:
        async with CommandWiring(folder / HIDDEN_LOGS, serving_from(serve)) as wiring:
            served = wiring.teacher(own, policy.model, folder / "runs")
            return await sample_recoveries(
                plan,
                served,
                library,
                settings,
                folder,
                max_lost_share,
                wiring,
                dataset=folder,
                allowed=rows.allow_benchmarks,
            )

    with output_folder(save_path, track, resolved(defining)) as folder:
        with claim(folder, STARTED):
            (folder / STARTED).touch()
            runs = asyncio.run(sample(folder))
        paid_for = [run.parent for run in folder.glob(f"*/*/{MANIFEST}") if shares_cap]
        card = build_dataset(runs, rows, folder, serving_from(serve), paid_for)
    fates = _fates(runs, folder)
    lines = [
        f"{name}: {', '.join(f'{count} {fate}' for fate, count in own.most_common())}."
        for name, own in fates.items()
    ]
    result = {"path": folder, "strategies": fates, **msgspec.structs.asdict(card)}
    print_result(json, result, "\n".join([*lines, summary_of(card, folder)]))


def tool_track(folder: Path) -> str:
    for name in map(str, by_kind(folder)):
        if family_of_track(name).reads("noise"):
            return name
    raise UsageError(f"{folder} holds no tool tasks. See `redraft synth tasks --builtin tools`.")


def policy_settings(
    track: str,
    flags: RunFlags,
    teacher: Teacher,
    config: Path | None,
    name: str = "",
    split: str | None = None,
    seeds: int = SEEDS,
) -> RunSettings:
    given = values_of(flags) | overrides(teacher, name)
    file = read_yaml(config) if config else {}
    usual: dict[str, Any] = {"seeds": seeds, "split": split}
    if "user_noise" not in given | file:
        usual["noise"] = RunSettings.USUAL_NOISE
    return track_settings(track, given, merge(usual, file), config or "Settings", False)


def _fates(runs: Sequence[Path], folder: Path) -> dict[str, Counter[str]]:
    fates = {run.name: Counter[str]() for run in runs}
    for _, decision in json_lines(folder / SELECTION):
        fates[runs[decision["run"] - 1].name][decision["fate"]] += 1
    return fates
