"""`download`."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.output import DryRun, Json, print_json, print_result
from redraft.presets import resolve
from redraft_core.console import say
from redraft_core.errors import Failure, UsageError, suggest
from redraft_core.settings import RunSettings
from redraft_graders.mle.official import Mlebench
from redraft_tasks.coding import frontier
from redraft_tasks.coding.competitions import LITE
from redraft_tasks.tracks import FRONTIER_CS, MLE_LITE, TRACKS


def download(
    *names: Annotated[str, Parameter(help="Tracks from `redraft list`.")],
    data_root: Annotated[Path | None, Parameter(help="Where tracks go. Default: data.")] = None,
    tasks: Annotated[str | None, Parameter(help="Only these competitions of mle-lite.")] = None,
    revision: Annotated[str, Parameter(help="The commit of frontier-cs.")] = frontier.REVISION,
    source: Annotated[str, Parameter(help="The git repository of frontier-cs.")] = frontier.SOURCE,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    for name in names or ("",):
        if name not in TRACKS:
            raise UsageError(f"Name a track to download. {suggest(name, TRACKS)}")
    flags = {"data_root": data_root, "tasks": tasks}
    settings = resolve(RunSettings, {key: value for key, value in flags.items() if value})
    wanted: dict[str, dict[str, object]] = {
        FRONTIER_CS: {"source": source, "revision": revision},
        MLE_LITE: {"competitions": settings.choose(MLE_LITE, LITE) if MLE_LITE in names else []},
    }
    results = {name: {"path": settings.data_root / name, **wanted[name]} for name in names}
    if dry_run:
        print_json(results)
        return
    for name, result in results.items():
        folder = settings.data_root / name
        if name == FRONTIER_CS:
            say(f"Fetching {name} at {revision}.")
            result["checksum"] = frontier.download(folder, source, revision)
        else:
            asyncio.run(_prepare(Mlebench(folder), settings.choose(MLE_LITE, LITE)))
    lines = [f"{name} is in {result['path']}." for name, result in results.items()]
    print_result(json, results, "\n".join(lines))


async def _prepare(official: Mlebench, names: list[str]) -> None:
    """One competition that Kaggle withholds does not stop the others."""
    missed = []
    for number, competition in enumerate(await official.describe(names), 1):
        say(f"Competition {number}/{len(names)}: {competition.id}")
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
