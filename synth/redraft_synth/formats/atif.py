"""Exports runs to a folder in the Agent Trajectory Interchange Format (ATIF), for Harbor."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from redraft_core.base.console import progress
from redraft_core.base.errors import UsageError
from redraft_core.base.files import (
    PRIVATE,
    checksum,
    claim,
    mark_private,
    read_text,
    write_json,
    write_whole,
)
from redraft_core.store.run import Manifest, cases, find_runs, read_manifest
from redraft_synth.formats.atif_documents import Exporter, Object, file_name
from redraft_synth.formats.atif_record import ExportedRun
from redraft_tasks.registry import family_named
from redraft_tasks.settings import RunSettings

LISTING = "atif-files.txt"
"""Lists the files that an export wrote, which are the only ones that the next may replace."""


@dataclass
class Export:
    path: Path
    is_private: bool
    stand_ins: list[str]
    cases: int = 0
    files: int = 0
    failed: int = 0
    unfinished: int = 0
    not_begun: int = 0
    """These have no file, and are not among `cases`."""


def export_runs(source: Path, folder: Path, include_private: bool = False) -> Export:
    runs = {run: read_manifest(run) for run in find_runs([source])}
    for run, manifest in runs.items():
        if family_named(manifest.tasks[0].family).player():
            raise UsageError(
                f"{run} was played by the agent of a benchmark's own harness, and has no export."
            )
    private = [run for run, manifest in runs.items() if manifest.is_private]
    if private and not include_private:
        raise UsageError(
            f"{private[0]} holds benchmark questions that their owners ask never to be published. "
            "To export them for your own use, add --include-private."
        )
    labels = {manifest.origin.stand_in or "" for manifest in runs.values()}
    export = Export(folder, bool(private), sorted(labels - {""}))
    planned = [
        found
        for number, (run, manifest) in enumerate(runs.items())
        for found in _exporters(run, manifest, number, source)
    ]
    with claim(folder, LISTING), progress("Exporting cases", len(planned)) as advance:
        _remove_earlier_export(folder)
        if private and not (folder / PRIVATE).exists():
            _refuse_to_replace(folder / ".gitignore")
            mark_private(folder)
        for exporter in planned:
            home = Path(os.path.relpath(exporter.case.folder, source), "agent")
            if documents := exporter.documents():
                for index, document in enumerate(documents):
                    _write(folder, home / file_name(index), document)
                export.cases += 1
                export.files += len(documents)
                export.failed += documents[0]["extra"]["status"] == "failed"
                export.unfinished += documents[0]["extra"]["status"] == "unfinished"
            else:
                export.not_begun += 1
            advance()
    return export


def _exporters(run: Path, manifest: Manifest, number: int, source: Path) -> Iterator[Exporter]:
    settings, found = RunSettings.model_validate(manifest.settings), list(cases(run, manifest))
    run_prices = settings.run_prices(len(found), manifest.origin.serving)
    identity = [run.resolve().name, manifest.started, settings.model, settings.control]
    identity += [f"{settings.strategy} {settings.width}"] if settings.strategy != "chain" else []
    facts = ExportedRun(
        run, manifest, found, checksum(identity), number, os.path.relpath(run, source)
    )
    for case in found:
        session = checksum([*identity, case.task.track, case.task.id, case.folder.name])
        yield Exporter(case, session, manifest, settings, run_prices, facts)


def _is_within(folder: Path, name: Path | str) -> bool:
    return (folder / name).parent.resolve().is_relative_to(folder.resolve())


def _remove_earlier_export(folder: Path) -> None:
    listing = folder / LISTING
    for name in map(unquote, read_text(listing).split() if listing.exists() else ()):
        is_ours = Path(name).match("agent/trajectory*.json") and "\0" not in name
        if is_ours and _is_within(folder, name):
            (folder / name).unlink(missing_ok=True)
            for parent in (folder / name).parents[: len(Path(name).parts) - 1]:
                if parent.is_dir() and not parent.is_symlink() and not any(parent.iterdir()):
                    parent.rmdir()
    write_whole(listing, b"")  # This replaces a link, and does not follow it.


def _refuse_to_replace(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} is not from an export. Move it, or use another --save-path.")


def _write(folder: Path, name: Path, document: Object) -> None:
    if not _is_within(folder, name):
        raise UsageError(f"{name} leads out of {folder}. Check the task's id, and for links.")
    _refuse_to_replace(folder / name)
    # Listed first, so that a kill leaves no file that the next export would take for the user's.
    with (folder / LISTING).open("a") as listing:
        listing.write(quote(name.as_posix()) + "\n")
    write_json(folder / name, document)
