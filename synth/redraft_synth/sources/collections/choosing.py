"""Fetches the collections that are named, and takes their drafts."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_synth.admission.drafts import Draft
from redraft_synth.sources.collections import Collection, collection_named
from redraft_synth.sources.collections.downloads import Suite


def _collection(name: str) -> Collection:
    found = collection_named(name)
    assert found  # The settings have checked the name.
    return found


def download_plan(name: str, data_root: Path) -> dict[str, object]:
    origin = _collection(name).origin
    place = {"path": origin.folder(data_root, name), "data_root": data_root}
    return {"kind": "collection", "source": origin.address, "revision": origin.revision, **place}


def download_collection(name: str, data_root: Path) -> Path:
    origin = _collection(name).origin
    if not (folder := origin.folder(data_root, name)).is_dir():
        notify(f"Downloading {origin.address}.")
    origin.download(folder)
    return folder


def download_whole(name: str, data_root: Path) -> None:
    """With the tables of a suite, which otherwise come one by one. Raises Failure."""
    folder, collection = download_collection(name, data_root), _collection(name)
    if isinstance(collection.origin, Suite):
        require_finished(sum(not draft.source for draft in collection.drafts(folder, 1, 0)))


def require_finished(unfinished: int) -> None:
    if unfinished:
        said = f"{counted(unfinished, 'task')} could not be fetched. The same command tries again."
        raise Failure("download", said)


def collection_drafts(
    names: Sequence[str],
    data_root: Path,
    variants: int,
    seed: int,
    most: int | None = None,
    copy: Path | None = None,
) -> list[Draft]:
    """The first `most` of each. `copy` is the user's own, in place of the download."""
    if copy and len(names) > 1:
        raise UsageError("--collection-path is for one collection at a time.")
    if copy and isinstance(_collection(names[0]).origin, Suite):
        raise UsageError("OpenML's suites take no --collection-path. Use --data-root.")
    if copy and not copy.is_dir():
        raise UsageError(f"--collection-path takes a folder, and {copy} is none.")
    drafts: list[Draft] = []
    for name in names:
        folder = copy or download_collection(name, data_root)
        if not (own := list(islice(_collection(name).drafts(folder, variants, seed), most))):
            raise UsageError(
                f"{folder} holds nothing of {name}. It must be a copy of that collection."
            )
        taken = {draft.name for draft in drafts}  # Two suites may list the same table.
        drafts += [draft for draft in own if draft.name not in taken]
    return drafts
