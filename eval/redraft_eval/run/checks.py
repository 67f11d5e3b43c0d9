"""Finds, before a server starts, what would stop an evaluation or falsify it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from redraft_core.base.files import refuse_changes
from redraft_core.store.run import MANIFEST, Manifest, read_manifest
from redraft_eval.analysis.arms import differing_conditions
from redraft_tasks.family import TasksByTrack
from redraft_tasks.registry import family_named
from redraft_tasks.settings import RunSettings


def check_like_earlier_models(
    planned: Manifest, folder: Path, track: str, names: Collection[str]
) -> None:
    """The runs of the models in `names` are resumed, which has its own check."""
    for run in sorted(arm / track for arm in folder.glob("*")):
        other = read_manifest(run) if (run / MANIFEST).exists() else None
        if other and other.settings["model"] not in names:
            refuse_changes(run, differing_conditions(other, planned))


async def check_services(runs: Sequence[tuple[RunSettings, TasksByTrack]]) -> None:
    by_family = defaultdict(list)
    for settings, tracks in runs:
        for tasks in tracks.values():
            family = family_named(tasks[0].info.family)
            by_family[family].append((family.narrow(settings), tasks))
    for family, own in by_family.items():
        await family.check_services(own)
