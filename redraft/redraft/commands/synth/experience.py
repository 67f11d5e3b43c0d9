"""`synth experience`."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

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
from redraft.commands.synth.reflex import Lost, Tasks, policy_settings, tool_track
from redraft.recipes.recipe import MOST_LOST
from redraft.settings.environment import resolve, values_of
from redraft.wiring.sources import HIDDEN_LOGS, CommandWiring
from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError
from redraft_core.base.files import claim
from redraft_core.models.settings import RULE_BASED_POLICIES
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import defining
from redraft_synth.expel.analyzer import with_policy_as_analyzer
from redraft_synth.expel.gathering import ATTEMPTS, Gathered, gather_experience
from redraft_synth.expel.settings import ExperienceSettings
from redraft_tasks.planning import RunPlan
from redraft_tasks.tracks import find_track

_STARTED = ".experience"


def experience(
    tasks: Tasks,
    /,
    *,
    learning: Annotated[ExperienceSettings | None, Parameter(name="*", group="ExpeL")] = None,
    checkpoint: Checkpoint = None,
    flags: RunFlags = None,
    serve: ServeFlags = None,
    max_lost_share: Lost = MOST_LOST,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    track, given = tool_track(tasks), values_of(flags)
    if given.keys() & {"rounds", "strategy", "control", "independent_budgets"}:
        raise UsageError("A failed task is tried again under Reflexion. Set only --reflections.")
    own = teacher_from(checkpoint, serve, given)
    policy = policy_settings(track, flags, own, config, seeds=1)
    if policy.split in ("evaluation", "all"):
        raise UsageError("Tasks that are kept for evaluation cannot be experience. Drop --split.")
    model = policy.model or (None if policy.base_url else RULE_BASED_POLICIES[1])
    settings = resolve(ExperienceSettings, learning)
    retries = {
        "strategy": "reflexion",
        "rounds": (settings.reflections + 1,),
        "independent_budgets": False,
    }
    policy = policy.model_copy(update={"model": model, **retries})
    settings = with_policy_as_analyzer(settings, policy)
    check_serve_flags(serve, bool(checkpoint), [policy], analyzer=settings.analyzer)

    def resolved(dump: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        return dump(settings, mode="json") | {"policy": dump(policy, mode="json")}

    if dry_run:
        shown = resolved(Settings.model_dump)
        shown["policy"] |= own.how_served()
        print_json(shown)
        return
    plan = RunPlan("", [find_track(track, policy)], policy)

    async def gather(folder: Path) -> Gathered:
        async with CommandWiring(folder / HIDDEN_LOGS, serving_from(serve)) as wiring:
            served = wiring.teacher(own, policy.model, folder / ATTEMPTS)
            return await gather_experience(plan, served, settings, folder, max_lost_share, wiring)

    with output_folder(save_path, track, resolved(defining)) as folder, claim(folder, _STARTED):
        (folder / _STARTED).touch()
        found = asyncio.run(gather(folder))
    print_result(json, found, _describe(found))


def _describe(found: Gathered) -> str:
    read = f"{counted(found.pairs, 'pair')} and {counted(found.batches, 'group')} of successes"
    return "\n".join(
        [
            f"Solved {found.solved} of {counted(found.tasks, 'task')}.",
            f"From {read}: {counted(len(found.rules), 'rule')}, model-labelled.",
            *(f"  {counted(rule.votes, 'vote')}: {rule.text}" for rule in found.rules),
            *([f"Made by a {found.stand_in}."] if found.stand_in else []),
            f"The experience is in {found.path}. Give it to `redraft eval` as --experience.",
        ]
    )
