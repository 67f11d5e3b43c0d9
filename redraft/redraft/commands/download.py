"""`download`."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft import arex
from redraft.output import DryRun, Json, print_json, print_result
from redraft.presets import load_dotenv, resolve
from redraft_core.console import say
from redraft_core.errors import Failure, UsageError, suggest
from redraft_core.settings import RunSettings
from redraft_graders.mle.official import Mlebench
from redraft_tasks.coding import frontier
from redraft_tasks.coding.competitions import LITE
from redraft_tasks.harness.catalogue import HARNESSES
from redraft_tasks.research import sets
from redraft_tasks.research.download import download as download_benchmark
from redraft_tasks.tracks import FRONTIER_CS, MLE_LITE, TRACKS

_FETCHABLE = [name for name in TRACKS if name not in (sets.QUESTIONS, *HARNESSES)]


def download(
    *names: Annotated[str, Parameter(help="Tracks. Default: the four research benchmarks.")],
    every: Annotated[bool, Parameter(name="--all", help="Those four, and frontier-cs.")] = False,
    only_list: Annotated[bool, Parameter(name="--list", help="Show what is here.")] = False,
    data_root: Annotated[Path | None, Parameter(help="Where tracks go. Default: data.")] = None,
    tasks: Annotated[str | None, Parameter(help="Only these competitions of mle-lite.")] = None,
    revision: Annotated[str | None, Parameter(help="A commit or branch of the source.")] = None,
    source: Annotated[
        str | None, Parameter(help="A mirror: a git repository for frontier-cs, else a file's URL.")
    ] = None,
    force: Annotated[bool, Parameter(help="Fetch a research benchmark again.")] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    load_dotenv()
    flags = {key: value for key, value in (("data_root", data_root), ("tasks", tasks)) if value}
    settings = resolve(RunSettings, flags, arex.from_environment())
    usual = _FETCHABLE if only_list else [*sets.BENCHMARKS, *([FRONTIER_CS] if every else [])]
    plans = {
        name: {"path": settings.data_root / name, **_origin(name, source, revision, settings)}
        for name in map(arex.track_name, names or usual)
    }
    if source and len(plans) > 1:
        raise UsageError("--source is for one track at a time.")
    if dry_run:
        print_json(plans)
        return
    lines = []
    for name, plan in plans.items():
        if only_list:
            plan["is_here"] = any(plan["path"].glob("[!.]*"))
            lines.append(f"{name:<14}{'here' if plan['is_here'] else '-':<6}{TRACKS[name]}")
            continue
        say(f"Fetching {name}.")
        if name == FRONTIER_CS:
            plan["checksum"] = frontier.download(plan["path"], plan["source"], plan["revision"])
        elif name == MLE_LITE:
            asyncio.run(_prepare(Mlebench(plan["path"]), plan["competitions"]))
        else:
            receipt = download_benchmark(name, plan["path"], source, plan["revision"], force)
            plan |= {"checksum": receipt.sha256, "questions": receipt.questions}
            if receipt.questions != (size := sets.BENCHMARKS[name].size):
                say(f"Warning: {name} has {receipt.questions} questions, and should have {size}.")
        lines.append(f"{name} is in {plan['path']}.")
    print_result(json, plans, "\n".join(lines))


def _origin(
    name: str, source: str | None, revision: str | None, settings: RunSettings
) -> dict[str, Any]:
    if harness := HARNESSES.get(name):
        raise UsageError(
            f"{name} comes with its harness. Set {harness.variable} to {harness.set_up}."
        )
    if name not in _FETCHABLE:
        raise UsageError(f"There is no download '{name}'. {suggest(name, _FETCHABLE)}")
    if name == FRONTIER_CS:
        return {"source": source or frontier.SOURCE, "revision": revision or frontier.REVISION}
    if name == MLE_LITE:
        return {"competitions": settings.choose(MLE_LITE, LITE)}
    revision = revision or "main"
    return {"source": source or sets.BENCHMARKS[name].url(revision), "revision": revision}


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
