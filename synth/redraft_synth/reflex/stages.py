"""Agent-Reflex's first two stages, for their commands and for recipes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import RULE_BASED
from redraft_core.runner.run import meter_for
from redraft_core.runner.sources import ModelSource
from redraft_core.store.dataset import read_card
from redraft_core.store.library import SkillCard
from redraft_synth.reflex.causes import EXPLANATIONS
from redraft_synth.reflex.mining import Miner, MiningStats, require_disjoint, require_enough
from redraft_synth.reflex.recoveries import OWN, RecoverySampler
from redraft_synth.reflex.runs import Runs
from redraft_synth.reflex.settings import Analysis, ResftSettings, SkillSettings
from redraft_tasks.contamination.tool_benchmarks import ToolBenchmarks
from redraft_tasks.families.tools.skills import skills_for
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.family import TasksByTrack, Track
from redraft_tasks.planning import RunPlan, Wiring
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import find_track, has_split

A = TypeVar("A", bound=Analysis)


def with_analyzer(settings: A, policies: Iterable[RunSettings]) -> A:
    """The rule-based analyzer is the default only for rule-based policies, which cost nothing."""
    analyzer = settings.analyzer
    if not (analyzer.model or analyzer.base_url) and all(p.is_rule_based for p in policies):
        analyzer = analyzer.model_copy(update={"model": RULE_BASED})
    is_named = analyzer.checkpoint or (analyzer.model and analyzer.base_url)
    if analyzer.model != RULE_BASED and not is_named:
        raise UsageError(
            "Name the model that reads the episodes, with --analyzer.model and "
            "--analyzer.base-url, or --analyzer.checkpoint. In a recipe, set mining.analyzer.model "
            "and mining.analyzer.base_url. The model `rule-based` is a stand-in, which only tests "
            "the pipeline."
        )
    return settings.model_copy(update={"analyzer": analyzer})


async def check_analyzer(settings: Analysis, cap: float | None) -> None:
    if (analyzer := settings.analyzer).is_rule_based or analyzer.checkpoint:
        return
    if cap and None in (analyzer.input_price, analyzer.output_price):
        raise UsageError(
            "A spending cap needs the analyzer's prices per million tokens. Give "
            "--analyzer.input-price and --analyzer.output-price."
        )
    async with ChatClient(analyzer) as client:
        await client.check()


def _tool_tasks(opened: TasksByTrack) -> list[ToolTask]:
    tasks = (task for each in opened.values() for task in each if isinstance(task, ToolTask))
    return list({task.info.id: task for task in tasks}.values())


def selection_in(names: Iterable[str | Path]) -> list[Track]:
    having = (name for name in names if has_split(name, "selection"))
    return [find_track(name, RunSettings(split="selection")) for name in having]


def _matches(tasks: Sequence[ToolTask], benchmarks: ToolBenchmarks, stage: str) -> dict[str, str]:
    """By the task's name. It warns before their episodes are paid for."""
    found = {task.info.id: match for task in tasks if (match := benchmarks.by_task(task))}
    if name := min(found, default=None):
        said = (
            f"{len(found)} of {len(tasks)} tasks match a benchmark. {name} matches {found[name]}."
        )
        if len(found) == len(tasks):
            raise UsageError(
                f"{said} If you will not report scores on that benchmark, name it in "
                "allow_benchmarks."
            )
        notify(f"Warning: {said} {stage} leaves them out.")
    return found


def _with_keep(settings: SkillSettings, tasks: Sequence[ToolTask]) -> SkillSettings:
    """Divided among four stages, an environment has too few tasks to show most gains."""
    is_divided = any(task.folder.spec.split_by == "environment" for task in tasks)
    usual = "no-clear-harm" if is_divided else "clear-gain"
    return settings.model_copy(update={"keep": settings.keep or usual})


async def mine_skills(
    mining: RunPlan,
    selection: Sequence[Track],
    pool: Mapping[str, tuple[RunSettings, ModelSource | None]],
    settings: SkillSettings,
    folder: Path,
    rollouts: Path,
    most_lost: float,
    wiring: Wiring,
) -> tuple[list[SkillCard], dict[str, MiningStats]]:
    """`rollouts` holds each policy's run on the mining tasks, which may be done already."""
    async with AsyncExitStack() as stack:
        tracks = await mining.open(stack)
        mined, held_out = _tool_tasks(tracks), []
        settings = _with_keep(settings, mined)
        if settings.keep != "recurring":
            held_out = _tool_tasks(await replace(mining, tracks=selection).open(stack))
            require_disjoint(mined, held_out)
        if settings.keep == "clear-gain" and not held_out:
            raise UsageError(EXPLANATIONS["no_selection"])
        require_enough(mined, settings.min_tasks)
        benchmarks = ToolBenchmarks(settings.allow_benchmarks)
        matches = _matches([*mined, *held_out], benchmarks, "Mining")
        batches = {
            name: wiring.batch(tracks, own, rollouts / name, served, mining)
            for name, (own, served) in pool.items()
        }
        runs = Runs(wiring, meter_for(list(batches.values())), most_lost)
        _, first_source = next(iter(pool.values()))
        wiring.source(settings.analyzer, first_source)  # Refuses a checkpoint that is not there.
        await check_analyzer(settings, runs.meter.cap)
        await runs.complete(*batches.values())
        named = {name or "policy": batch for name, batch in batches.items()}
        miner = Miner(named, mined, held_out, settings, folder, runs, benchmarks, matches)
        return await miner.mine()


async def sample_recoveries(
    plan: RunPlan,
    served: ModelSource | None,
    library: Path,
    settings: ResftSettings,
    folder: Path,
    most_lost: float,
    wiring: Wiring,
    dataset: Path,
    own: Path | None = None,
    allowed: Collection[str] = (),
) -> list[Path]:
    """The runs that make the dataset. `own` is where the policy's plain run is, if elsewhere."""
    async with AsyncExitStack() as stack:
        tracks = await plan.open(stack)
        skills = skills_for(tasks := _tool_tasks(tracks), library)
        matches = _matches(tasks, benchmarks := ToolBenchmarks(allowed), "The dataset")
        for name, task in {t.environment: t for t in tasks if t.info.id not in matches}.items():
            benchmarks.refuse_skills(skills[name], task, library, "the dataset's allow_benchmarks")
        batch = wiring.batch(tracks, plan.settings, own or folder / "runs" / OWN, served, plan)
        runs = Runs(wiring, meter_for([batch]), most_lost, dataset if read_card(dataset) else None)
        wiring.source(settings.analyzer, served)  # Refuses a checkpoint that is not there.
        if not runs.dataset:
            await check_analyzer(settings, runs.meter.cap)
        await runs.complete(batch)
        analysis = folder / ".analysis"  # Hidden, so that `synth dataset` finds only the episodes.
        sampler = RecoverySampler(batch, skills, settings, folder / "runs", analysis, runs)
        return await sampler.sample()
