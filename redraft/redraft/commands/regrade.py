"""`regrade`."""

import asyncio
from contextlib import AsyncExitStack, chdir
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft import arex
from redraft.commands import arex_flags
from redraft.output import AsFlags, DryRun, Json, print_json
from redraft.presets import merge
from redraft.reporting import show_report
from redraft.track_defaults import with_whole_roles
from redraft_core.client import ChatClient
from redraft_core.errors import Failure, UsageError
from redraft_core.protocols import Model
from redraft_core.regrading import Regrading
from redraft_core.run import Location, find_runs, read_manifest
from redraft_core.settings import JUDGE, RunSettings
from redraft_tasks.families import HARNESS, RESEARCH
from redraft_tasks.tracks import TRACKS, find_track, open_track, task_folders


def regrade(
    run: Annotated[Path, Parameter(help="A run, or a folder of runs.")],
    /,
    *,
    flags: Annotated[arex_flags.JudgeFlags | None, AsFlags] = None,
    judge_prompt_file: Annotated[
        Path | None, Parameter(help="Replaces the judge's prompt.")
    ] = None,
    data_path: Annotated[Path | None, Parameter(help="The data, if it has moved.")] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    judge = arex_flags.from_flags(flags).get("roles", {}).get(JUDGE, {})
    plan = [
        (folder.absolute(), *_settings(folder, judge, judge_prompt_file, data_path))
        for folder in find_runs([run])
    ]
    if len(plan) > 1 and (judge_prompt_file or data_path):
        raise UsageError(
            f"A prompt or data file is for one track. Name its run, such as {plan[0][0]}."
        )
    if dry_run:
        print_json({str(folder): each.model_dump(mode="json") for folder, each, _ in plan})
        return
    for folder, settings, location in plan:
        # The run's paths are relative to where it was made.
        with chdir(location.working_folder if Path(location.working_folder).is_dir() else "."):
            asyncio.run(_regrade(folder, _track(location, settings, bool(data_path)), settings))
    if failed := show_report([run], run, json):
        advice = "`regrade` retries those that the judge failed, and `eval` the others"
        raise Failure("cases", f"{failed} did not finish. {advice}.")


def _settings(
    folder: Path, flags: dict[str, Any], prompt_file: Path | None, data_path: Path | None
) -> tuple[RunSettings, Location]:
    manifest = read_manifest(folder)
    if manifest.tasks[0].family == HARNESS:
        raise UsageError(f"{folder} was graded by its harness, which cannot grade it again.")
    if manifest.location is None:
        raise UsageError(
            f"{folder} holds tasks that no model judges: a recipe's own, or a Python family's. "
            "Name the run of a research track, such as a recipe's eval/tuned/gaia."
        )
    values: dict[str, Any] = manifest.settings | (
        {"data_path": data_path.absolute()} if data_path else {}
    )
    if manifest.tasks[0].family == RESEARCH:
        stored = values["roles"].get(JUDGE, {})
        given = arex.from_environment().get("roles", {}).get(JUDGE, {}) | flags
        if given.get("base_url", stored.get("base_url")) != stored.get("base_url"):
            given = {"api_key_env": None} | given  # A key goes only where it was meant to.
        if given.get("model") or stored:
            values = merge(values, {"roles": {JUDGE: given}})
        if prompt_file:
            values["judge_prompt_file"] = prompt_file.absolute()
    settings = RunSettings.parse(values, folder)
    is_first_judge = JUDGE not in manifest.settings["roles"]
    return with_whole_roles(settings) if is_first_judge else settings, manifest.location


def _track(location: Location, settings: RunSettings, has_moved: bool) -> str | Path:
    """A folder's run may also have stored the data of a track that ran beside it."""
    data = None if location.track in TRACKS else settings.data_path
    return data if data and (has_moved or task_folders(data)) else location.track


async def _regrade(folder: Path, name: str | Path, settings: RunSettings) -> None:
    track = find_track(name, settings)
    async with AsyncExitStack() as stack:
        tasks = await stack.enter_async_context(open_track(track, settings, only_grades=True))
        settings = settings.model_copy(update={"skills": None, "spending_cap": None})
        batch = Regrading({track.name: tasks}, settings, folder)
        models: dict[str, Model] = {}
        if judge := settings.roles.get(JUDGE):
            models[JUDGE] = client = await stack.enter_async_context(ChatClient(judge))
            await client.check()
        await batch.run(models)
