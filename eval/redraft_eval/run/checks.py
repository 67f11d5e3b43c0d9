"""Finds, before a server starts, what would stop an evaluation or falsify it."""

from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.request import getproxies

from redraft_core.base.console import notify
from redraft_core.base.files import refuse_changes
from redraft_core.store.run import MANIFEST, Manifest, read_manifest
from redraft_eval.analysis.arms import unlike_conditions
from redraft_tasks.families.research.task import ResearchTask
from redraft_tasks.planning import TasksByTrack
from redraft_tasks.settings import RunSettings


def check_like_earlier_models(
    planned: Manifest, folder: Path, track: str, names: Collection[str]
) -> None:
    """The runs of the models in `names` are resumed, which has its own check."""
    for run in sorted(arm / track for arm in folder.glob("*")):
        if (run / MANIFEST).exists() and (other := read_manifest(run)).settings[
            "model"
        ] not in names:
            refuse_changes(run, unlike_conditions(other, planned))


async def check_services(runs: Sequence[tuple[RunSettings, TasksByTrack]]) -> None:
    """Sends one request to each search engine."""
    is_direct = any(settings.pages in ("direct", "jina") for settings, _ in runs)
    proxied = {"http", "https"} & (proxies := getproxies()).keys()
    if is_direct and len(proxied) == 1 and "all" not in proxies:
        notify(
            "Warning: only one of HTTP_PROXY and HTTPS_PROXY is set. Without a network, pages of "
            "the other kind would look dead to the agent."
        )
    engines = {
        (settings.search, settings.searxng_url): task.resources.sources.search
        for settings, tracks in runs
        for task, *_ in tracks.values()
        if isinstance(task, ResearchTask) and not settings.corpus
    }
    for engine in filter(None, engines.values()):
        await engine.search("water", False)
