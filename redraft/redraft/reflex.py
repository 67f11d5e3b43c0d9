"""Agent-Reflex's first two stages, for their commands and for recipes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from redraft.agents import Opened, RunPlan, plan_batch, purse_for, require_played, run_twice
from redraft_core.base.errors import UsageError
from redraft_core.costs.spending import SpendingMeter
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import RULE_BASED
from redraft_core.runner.batch import Batch
from redraft_core.store.dataset import read_card
from redraft_core.store.library import SkillCard
from redraft_synth.reflex.mining import Funnel, Miner, require_disjoint, require_enough
from redraft_synth.reflex.recoveries import OWN, Sampler
from redraft_synth.reflex.settings import Analysis, ResftSettings, SkillSettings
from redraft_tasks.families.tools.conditions import skills_for
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import Track

A = TypeVar("A", bound=Analysis)


def with_analyzer(settings: A, policies: Iterable[RunSettings]) -> A:
    """Nobody should pay for rollouts that only the stand-in reads, without having asked for it."""
    analyzer = settings.analyzer
    if not (analyzer.model or analyzer.base_url) and all(p.is_rule_based for p in policies):
        analyzer = analyzer.model_copy(update={"model": RULE_BASED})
    if analyzer.model != RULE_BASED and not (analyzer.model and analyzer.base_url):
        raise UsageError(
            "Name the model that reads the episodes, with analyzer.model and analyzer.base_url. "
            "The model `rule-based` is the stand-in, which only tests the plumbing."
        )
    return settings.model_copy(update={"analyzer": analyzer})


async def check_analyzer(settings: Analysis, cap: float | None) -> None:
    if (analyzer := settings.analyzer).is_rule_based:
        return
    if cap and None in (analyzer.input_price, analyzer.output_price):
        raise UsageError("A spending cap needs analyzer.input_price and analyzer.output_price.")
    async with ChatClient(analyzer) as client:
        await client.check()


@dataclass
class _Runs:
    """All runs of one command, under one spending cap."""

    meter: SpendingMeter
    most_lost: float
    made: Path | None = None
    """Their dataset, if it is there already."""

    async def first(self, batches: Sequence[Batch]) -> None:
        if self.made:
            await require_played(batches, self.made)
        else:
            await run_twice(batches, self.most_lost, self.meter)

    async def __call__(self, tracks: Opened, settings: RunSettings, folder: Path) -> Batch:
        batch = plan_batch(tracks, settings, folder, derived=True)
        await self.first([batch])
        return batch


def _tool_tasks(opened: Opened) -> list[ToolTask]:
    tasks = (task for each in opened.values() for task in each if isinstance(task, ToolTask))
    return list({task.id: task for task in tasks}.values())


async def mine_skills(
    mining: RunPlan,
    selection: Sequence[Track],
    pool: Mapping[str, RunSettings],
    settings: SkillSettings,
    folder: Path,
    rollouts: Path,
    most_lost: float,
) -> tuple[list[SkillCard], dict[str, Funnel]]:
    """`rollouts` holds each policy's run on the mining tasks, which may be done already."""
    async with AsyncExitStack() as stack:
        tracks = await mining.open(stack)
        held_out = _tool_tasks(await replace(mining, tracks=selection).open(stack))
        require_disjoint(_tool_tasks(tracks), held_out)
        require_enough(_tool_tasks(tracks), settings.min_tasks)
        batches = {name: plan_batch(tracks, each, rollouts / name) for name, each in pool.items()}
        runs = _Runs(purse_for(list(batches.values())), most_lost)
        await check_analyzer(settings, runs.meter.cap)
        await runs.first(list(batches.values()))
        named = {name or "policy": batch for name, batch in batches.items()}
        return await Miner(named, held_out, settings, folder, runs).mine()


async def sample_recoveries(
    work: RunPlan,
    library: Path,
    settings: ResftSettings,
    folder: Path,
    most_lost: float,
    dataset: Path,
    own: Path | None = None,
) -> list[Path]:
    """The runs that make the dataset. `own` is where the policy's plain run is, if elsewhere."""
    async with AsyncExitStack() as stack:
        tracks = await work.open(stack)
        skills = skills_for(_tool_tasks(tracks), library)
        batch = plan_batch(tracks, work.settings, own or folder / "runs" / OWN)
        runs = _Runs(purse_for([batch]), most_lost, dataset if read_card(dataset) else None)
        if not runs.made:
            await check_analyzer(settings, runs.meter.cap)
        await runs.first([batch])
        # Hidden, so that `synth dataset` finds only the episodes.
        places = folder / "runs", folder / ".analysis"
        return await Sampler(batch, skills, settings, *places, runs).sample()
