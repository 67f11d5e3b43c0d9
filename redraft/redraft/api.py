"""`redraft eval` for Python programs."""

import asyncio
import os
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from redraft.settings.environment import resolve
from redraft.settings.tracks import plan_tracks
from redraft.wiring.evaluation import evaluate_tracks
from redraft.wiring.own_server import OwnServer, OwnServeSettings
from redraft.wiring.sources import HIDDEN_LOGS, SHOWS_LIVE_VIEW, CommandWiring
from redraft_core.base.errors import Failure, UsageError, suggest
from redraft_core.models.roles import with_complete_roles
from redraft_core.models.settings import NO_ENDPOINT
from redraft_core.runner.run import run_all
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.summary import report_of
from redraft_tasks.families.custom.adapter import by_track
from redraft_tasks.families.custom.api import Task
from redraft_tasks.families.custom.family import FAMILY
from redraft_tasks.planning import track_plans
from redraft_tasks.settings import RunSettings

T = TypeVar("T")
PathLike = str | os.PathLike[str]


def evaluate(
    tasks: Sequence[Task] | PathLike, /, save_path: PathLike, **settings: Any
) -> dict[str, Any]:
    """Start, resume or extend a run, and return what `redraft report --json` prints of it.

    `tasks` are your own, a track's name or a folder. `settings` are the flags of `redraft eval`.
    Raises UsageError for bad input, and Failure if some case failed.
    """
    return _wait_for(evaluate_async(tasks, save_path, **settings))


async def evaluate_async(
    tasks: Sequence[Task] | PathLike, /, save_path: PathLike, **settings: Any
) -> dict[str, Any]:
    """`evaluate`, on the running event loop."""
    before = SHOWS_LIVE_VIEW.set(False)
    try:
        return await _evaluate(tasks, Path(save_path), settings)
    finally:
        SHOWS_LIVE_VIEW.reset(before)


async def _evaluate(
    tasks: Sequence[Task] | PathLike, folder: Path, settings: dict[str, Any]
) -> dict[str, Any]:
    named = settings.pop("checkpoint", None) or ()
    checkpoints = list(map(str, [named] if isinstance(named, str | os.PathLike) else named))
    serving = OwnServeSettings.parse(settings.pop("serve", None) or {}, "serve")
    if checkpoints:
        if key := min(settings.keys() & NO_ENDPOINT.keys(), default=None):
            raise UsageError(f"{key} is for an endpoint, and checkpoint starts its own. Give one.")
        settings |= NO_ENDPOINT
    if isinstance(tasks, str | os.PathLike):
        plans = track_plans(plan_tracks([os.fspath(tasks)], settings, None), folder)
        runs = await evaluate_tracks(plans, folder, checkpoints, serving)
    elif isinstance(tasks, Task):
        raise UsageError("Give the tasks as a list, even if there is one.")
    else:
        await _run_own(list(tasks), settings, folder, checkpoints, serving)
        runs = [folder]
    arms = read_arms(runs)
    results = (result for arm in arms for result in arm.every_case.values() if result)
    if causes := [result.ending for result in results if result.status == "failed"]:
        said = f"{len(causes)} did not finish. The same call retries them. The first: {causes[0]}"
        raise Failure("cases", said)
    report: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(report_of(arms).as_dict()))
    return report


async def _run_own(
    tasks: Sequence[Task],
    given: Mapping[str, Any],
    folder: Path,
    checkpoints: Sequence[str],
    serving: OwnServeSettings,
) -> None:
    if checkpoints[1:]:
        raise UsageError("Your own tasks take one checkpoint for each save_path.")
    if not tasks:
        raise UsageError("There are no tasks to evaluate.")
    settings, tracks = _own_settings(given), by_track(tasks)
    if settings.actions == "reply" and (tooled := [task.id for task in tasks if task.tools]):
        raise UsageError(f"Task {tooled[0]} has tools, which actions='reply' would not offer.")
    ids = {task.id for task in tasks}
    for name in sorted(set(settings.tasks) - ids):
        raise UsageError(f"There is no task '{name}'. {suggest(name, ids)}")
    chosen = {}
    for track, own in tracks.items():
        named = tuple(name for name in settings.tasks if name in own)
        if named or not settings.tasks:
            taken = settings.model_copy(update={"tasks": named}).choose(track, list(own))
            chosen[track] = [own[name] for name in taken]
    async with CommandWiring(folder / HIDDEN_LOGS, serving) as wiring:
        own_server = OwnServer(checkpoint=next(iter(checkpoints), None), serve=serving)
        agent = wiring.teacher(own_server, None, folder)
        await run_all([wiring.batch(chosen, settings, folder, agent)])


def _own_settings(given: Mapping[str, Any]) -> RunSettings:
    """What the environment sets for built-in tracks is left out, or the run would record it."""
    unread = {key for key in RunSettings.model_fields if not FAMILY.reads(key)}
    kept = resolve(RunSettings, given).model_dump(exclude_unset=True, exclude=unread)
    roles = [f"roles.{role}" for role in given.get("roles", ()) if role not in FAMILY.roles]
    for name in sorted(given.keys() & unread) + roles:
        raise UsageError(f"The setting {name} is for built-in tracks, not for your own tasks.")
    kept["roles"] = {r: own for r, own in kept.get("roles", {}).items() if r in FAMILY.roles}
    return with_complete_roles(RunSettings.parse(kept))


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Where a loop is running, as in a notebook, the work gets its own in another thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_a_thread(work)
    return asyncio.run(work)


def _in_a_thread(work: Coroutine[Any, Any, T]) -> T:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def finished() -> T:
        return await task

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(finished())

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        finally:  # An interrupt must stop the cases too.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)
