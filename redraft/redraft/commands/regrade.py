"""`regrade`."""

import asyncio
from contextlib import AsyncExitStack, chdir
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import Field, PositiveFloat

from redraft.commands.flags import arex as arex_flags
from redraft.commands.flags.common import AsFlags
from redraft.commands.flags.serving import ServeFlags, serving_from
from redraft.commands.output import DryRun, Json, print_json
from redraft.commands.report import show_report
from redraft.wiring import arex
from redraft.wiring.sources import HIDDEN_LOGS, CommandWiring
from redraft_core.base.errors import Failure, UsageError, suggest
from redraft_core.chat.roles import JUDGE, ROLES
from redraft_core.costs.prices import FREE, prices_for
from redraft_core.costs.spending import SpendingMeter
from redraft_core.models.roles import with_complete_roles
from redraft_core.models.settings import TokenPrices
from redraft_core.runner import regrading
from redraft_core.runner.regrading import settings_to_regrade
from redraft_core.settings.presets import merge
from redraft_core.store.run import Location, find_runs, read_manifest, refuse_imported
from redraft_tasks.folders.finding import task_folders
from redraft_tasks.registry import TRACKS, family_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import find_track, open_track


class SpendingFlags(TokenPrices):
    roles: dict[str, TokenPrices] = Field(default_factory=dict)
    """Prices of other roles, such as --roles.judge.input-price. Unset, the run's own."""
    spending_cap: PositiveFloat | None = None
    """A new spending cap for the run. Its earlier calls and the new verdicts all count toward
    it."""


def regrade(
    run: Annotated[Path, Parameter(help="A run, or a folder of runs.")],
    /,
    *,
    flags: Annotated[arex_flags.JudgeFlags | None, AsFlags] = None,
    judge_prompt_file: Annotated[
        Path | None, Parameter(help="A file whose text replaces the judge's prompt.")
    ] = None,
    data_path: Annotated[
        Path | None,
        Parameter(help="The track's data, if it has moved or its answers were corrected."),
    ] = None,
    serve: ServeFlags = None,
    spending: Annotated[SpendingFlags | None, AsFlags] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    judge = arex_flags.from_flags(flags).get("roles", {}).get(JUDGE, {})
    if "checkpoint" in judge and Path(judge["checkpoint"]).exists():  # Regrading changes folder.
        judge["checkpoint"] = str(Path(judge["checkpoint"]).absolute())
    if serve:
        judge["serve"] = serve.model_dump(mode="json", exclude_unset=True)
    prices = spending.model_dump(exclude_none=True) if spending else {}
    plan = {
        folder.absolute(): _settings(folder, judge, prices, judge_prompt_file, data_path)
        for folder in find_runs([run])
    }
    if len(plan) > 1 and (judge_prompt_file or data_path):
        first = next(iter(plan))
        raise UsageError(f"A prompt or data file is for one track. Name its run, such as {first}.")
    judges = (each.roles[JUDGE] for each in plan.values() if JUDGE in each.roles)
    if serve and not any(each.checkpoint for each in judges):
        raise UsageError("The --serve flags go with --judge-checkpoint.")
    if dry_run:
        print_json({str(folder): each.model_dump(mode="json") for folder, each in plan.items()})
        return
    # The runs of one command shared their cap.
    meters = {each.spending_cap: SpendingMeter(each.spending_cap) for each in plan.values()}
    if any(map(_pays_its_judge, plan.values())):
        for folder, settings in plan.items():
            meters[settings.spending_cap].count(folder, settings)

    def regrade_all(may_repeat: bool) -> int:
        count = 0
        for folder, settings in plan.items():
            location = read_manifest(folder).location
            assert location
            meter = meters[settings.spending_cap] if _pays_its_judge(settings) else SpendingMeter()
            # The run's paths are relative to where it was made.
            with chdir(location.working_folder if Path(location.working_folder).is_dir() else "."):
                track = _track(location, settings, bool(data_path))
                count += asyncio.run(_regrade(folder, track, settings, meter, may_repeat))
        return count

    # A command that was stopped between two runs must not pay for the first again.
    if len(plan) == 1 or not regrade_all(may_repeat=False):
        regrade_all(may_repeat=True)
    failed = show_report([run], run, json)
    if pending := [folder for folder in plan if read_manifest(folder).pending]:
        raise Failure(
            JUDGE,
            f"the regrade of {pending[0]} is not complete, so the earlier grading stands. "
            "The same command finishes it.",
        )
    if failed:
        advice = "`regrade` retries those that the judge failed, and `eval` the others"
        raise Failure("cases", f"{failed} did not finish. {advice}.")


def _settings(
    folder: Path,
    flags: dict[str, Any],
    prices: dict[str, Any],
    prompt_file: Path | None,
    data_path: Path | None,
) -> RunSettings:
    manifest = read_manifest(folder)
    refuse_imported(folder, manifest)
    if (family := family_named(manifest.tasks[0].family)).player():
        raise UsageError(f"{folder} was graded by its harness, which cannot grade it again.")
    if manifest.location is None:
        raise UsageError(
            f"{folder} holds tasks that no model judges: a recipe's own, or a Python family's. "
            "Name the run of a research track, such as a recipe's eval/tuned/gaia."
        )
    values = dict(settings_to_regrade(manifest))
    is_first_judge = JUDGE not in values["roles"]
    if data_path:
        values["data_path"] = data_path.absolute()
    if JUDGE in family.roles:
        stored = values["roles"].get(JUDGE, {})
        given = arex.from_environment().get("roles", {}).get(JUDGE, {}) | flags
        if "checkpoint" in flags or (stored.get("checkpoint") and "base_url" in flags):
            stored, values["roles"] = {}, values["roles"] | {JUDGE: {}}  # It replaces all of that.
        if "checkpoint" in flags or stored.get("checkpoint"):
            given = flags
        if given.get("base_url", stored.get("base_url")) != stored.get("base_url"):
            given = {"api_key_env": None} | given  # A key goes only where it was meant to.
        if given.get("model") or given.get("checkpoint") or stored:
            values = merge(values, {"roles": {JUDGE: given}})
        if prompt_file:
            values["judge_prompt_file"] = prompt_file.absolute()
    for role in prices.get("roles", {}).keys() - ROLES:
        raise UsageError(f"There is no role '{role}'. {suggest(role, ROLES)}")
    roles = {role: own for role, own in prices.get("roles", {}).items() if role in values["roles"]}
    settings = RunSettings.parse(merge(values, prices | {"roles": roles}), folder)
    return with_complete_roles(settings) if is_first_judge else settings


def _track(location: Location, settings: RunSettings, has_moved: bool) -> str | Path:
    """A folder's run may also have stored the data of a track that ran beside it."""
    data = None if location.track in TRACKS else settings.data_path
    return data if data and (has_moved or task_folders(data)) else location.track


def _pays_its_judge(settings: RunSettings) -> bool:
    return JUDGE in settings.roles and prices_for(settings, JUDGE) != FREE


async def _regrade(
    folder: Path, name: str | Path, settings: RunSettings, meter: SpendingMeter, may_repeat: bool
) -> bool:
    """Tells whether it graded the run."""
    track = find_track(name, settings, folder)
    async with AsyncExitStack() as stack:
        tasks = await stack.enter_async_context(open_track(track, settings, only_grades=True))
        settings = settings.model_copy(update={"skills": None})
        wiring = CommandWiring(folder / HIDDEN_LOGS, serving_from(None))
        await stack.enter_async_context(wiring)
        judge = wiring.source(settings.roles[JUDGE]) if JUDGE in settings.roles else None
        return await regrading.regrade(tasks, settings, folder, judge, meter, may_repeat)
