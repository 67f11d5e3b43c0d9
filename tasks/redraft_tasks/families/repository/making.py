"""Makes a task of a folder: copies it as it is, and measures the start."""

import os
import shutil
import time
from pathlib import Path
from statistics import median

from redraft_core.base.console import counted, notify, progress
from redraft_core.base.errors import UsageError, require_utf8
from redraft_core.base.files import checksum, checksum_files, filling
from redraft_tasks.families.repository import kinds
from redraft_tasks.families.repository.commands import held_out_of, named_by, used_by
from redraft_tasks.families.repository.contents import Contents
from redraft_tasks.families.repository.git import Git, prefix_of
from redraft_tasks.families.repository.measuring import Measurement, Measurer, open_measurer
from redraft_tasks.families.repository.stored import FILES, Snapshot, Spec, Start, write_task
from redraft_tasks.workspace.settings import CodingSettings

START_RUNS = 5


async def make_task(spec: Spec, folder: Path, settings: CodingSettings) -> None:
    contents = Contents(spec, Git(), folder.parent)
    if sum(contents.copied.values()) > settings.disk_gib * 2**30 / 2:
        raise UsageError(
            f"The files of {spec.folder} would fill over half of the workspace. List its data in "
            ".gitignore, or raise --disk-gib."
        )
    with filling(folder) as partial:
        snapshot = take_snapshot(spec, contents, partial / FILES)
        async with open_measurer(partial, spec, snapshot, settings) as measurer:
            _describe(measurer)
            write_task(partial, spec, snapshot, await _measure_start(measurer))


def take_snapshot(spec: Spec, contents: Contents, files: Path) -> Snapshot:
    home = contents.home
    commands = list(filter(None, [spec.run, spec.holdout]))
    for name in sorted(set(spec.read_only).union(*(used_by(each, home) for each in commands))):
        # Such as /tmp/out, which a command writes, or what every sandbox has.
        is_own = name.startswith(("/usr/bin", "/usr/lib")) or _is_temporary_output(name, spec)
        if name in spec.read_only or (name.startswith("/") and not is_own):
            contents.show(name)
    held_out = held_out_of(spec.holdout, spec, contents) if spec.holdout else set()
    unseen = {*contents.left_out, *contents.emptied}
    held_out = {name for name in held_out if not kinds.is_within(name, unseen)}
    apart = held_out | set(contents.read_only)
    emptied = {name for name in contents.emptied if not kinds.is_within(name, apart)}
    copied = [name for name in contents.copied if not kinds.is_within(name, apart)]
    for name in ("", *contents.folders, *emptied):
        if not kinds.is_within(name, apart):
            (files / name).mkdir(parents=True, exist_ok=True)
    ignored, now = [], time.time()
    for name in copied:
        require_utf8(name)
        is_product = kinds.is_within(name, contents.ignored) or kinds.is_binary_product(home / name)
        ignored += [name] * is_product
        # Products are made older than all sources, so that the start is built as a candidate is.
        _copy(home, name, files, now - (86400 if is_product else 60))
    plain = [files / name for name in copied if not (files / name).is_symlink()]
    return Snapshot(
        checksum=checksum([copied, checksum_files(plain)]),
        prefix=prefix_of(home) or "",
        ignored=ignored,
        read_only=sorted(set(contents.read_only) - held_out),
        held_out=sorted(held_out),
        left_out=sorted(set(contents.left_out)),
        emptied=sorted(emptied),
        named=sorted({name for each in commands for name in named_by(each, spec)}),
    )


def _is_temporary_output(name: str, spec: Spec) -> bool:
    commands = f"{spec.run} {spec.holdout}"
    return any(f"{mark}{gap}{name}" in commands for mark in (">", "-o", "-B") for gap in ("", " "))


def _copy(home: Path, name: str, files: Path, modified: float) -> None:
    source, copy = home / name, files / name
    if source.is_symlink():
        target = source.readlink()
        copy.symlink_to(os.path.relpath(target, source.parent) if target.is_absolute() else target)
        return
    shutil.copyfile(source, copy)
    copy.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
    os.utime(copy, (modified, modified))


def _describe(measurer: Measurer) -> None:
    spec, snapshot, protection = measurer.spec, measurer.snapshot, measurer.protection
    editable = list(filter(protection.may_change, measurer.files))
    for glob in spec.edit:
        if not any(kinds.matches(name, [glob]) for name in editable):
            notify(f"Note: --edit {glob} matches no file that may change.")
    if not editable or (not spec.edit and all(map(kinds.is_documentation, editable))):
        raise UsageError(
            f"{spec.folder} has no code that may change. Files that the commands name, tests, "
            "data and ignored files are kept as they are. Name the files to improve with --edit."
        )
    notify(f"The agent may change {counted(len(editable), 'file')}: {kinds.some_of(editable)}.")
    if own := [name for name in snapshot.named if name in editable]:
        notify(f"Note: the command names {kinds.some_of(own)}. Check that the patch is fair.")
    for line in _unseen(snapshot):
        notify(line)


def _unseen(snapshot: Snapshot) -> list[str]:
    kinds_of_names = {
        "Read-only": snapshot.read_only,
        "Only for --holdout": snapshot.held_out,
        "Left out": [name for name in snapshot.left_out if name != ".git"],
        "Emptied, for the command to make again": snapshot.emptied,
    }
    return [f"{label}: {kinds.some_of(names)}." for label, names in kinds_of_names.items() if names]


async def _measure_start(measurer: Measurer) -> Start:
    runs: list[Measurement] = []
    with progress("the start, measured", START_RUNS) as advance:
        for _ in range(START_RUNS):
            runs.append(await _must_work(measurer, is_holdout=False))
            advance(f"{measurer.spec.metric} {runs[-1].values[-1]:.6g}")
    held = [await _must_work(measurer, is_holdout=True)] if measurer.spec.holdout else []
    return Start(
        values=[each.values[-1] for each in runs],
        seconds=median(each.seconds for each in runs),
        prints_once=all(len(each.values) == 1 for each in runs),
        written=sorted({name for each in (*runs, *held) for name in each.written}),
        holdout=held[0].values[-1] if held else None,
        holdout_seconds=held[0].seconds if held else 0,
    )


async def _must_work(measurer: Measurer, is_holdout: bool) -> Measurement:
    measured = await measurer.measure("", None, is_holdout)
    if not measured.error:
        return measured
    advice = (
        "It ran in a sandbox, on a copy of the folder without .git. --read-only shows it more of "
        "this machine, --leave-out lets it make a folder again, and --network, --memory-gib, "
        "--cpus and --gpu-ids give it more."
    )
    raise UsageError(
        f"On the files as they are, the command of {'--holdout' if is_holdout else '--run'} "
        f"{measured.error}. Its output:\n{measured.log}"
        + (f"\n{advice}" if measured.error == "failed" else "")
    )
