"""Copies a folder as it is, and notes what is shown read-only or not at all."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from redraft_core.base.files import checksum, checksum_files
from redraft_core.sandbox.base import remove
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.commands import named_in, with_scripts
from redraft_tasks.families.repository.files.contents import Contents
from redraft_tasks.families.repository.files.environment import editable_installs, environments_of
from redraft_tasks.families.repository.files.git import prefix_of
from redraft_tasks.families.repository.files.protection import measure_of
from redraft_tasks.families.repository.stored import Snapshot, Spec


def take_snapshot(spec: Spec, contents: Contents, files: Path) -> Snapshot:
    home = contents.home
    named = named_in(with_scripts(f"{spec.run}\n{spec.holdout or ''}", home), home)
    environments = environments_of(home, contents.read_only, named)
    for name in sorted({*_data_elsewhere(named), *editable_installs(environments, home)}):
        contents.show(name)
    for name in spec.read_only:
        contents.show(name, is_wanted=True)
    apart = set(contents.read_only)
    emptied = {name for name in contents.emptied if not kinds.is_within(name, apart)}
    copied = [name for name in contents.copied if not kinds.is_within(name, apart)]
    for name in ("", *contents.folders, *emptied):
        if not kinds.is_within(name, apart):
            (files / name).mkdir(parents=True, exist_ok=True)
    ignored, now = [], time.time()
    for name in copied:
        is_product = kinds.is_within(name, contents.ignored) or kinds.is_binary_product(home / name)
        ignored += [name] * is_product
        # Products are made older than all sources, so that the start is built as a candidate is.
        _copy(home, name, files, now - (86400 if is_product else 60))
    plain = [files / name for name in copied if not (files / name).is_symlink()]
    measure, imported = measure_of(spec, copied)
    return Snapshot(
        checksum=checksum([copied, checksum_files(plain)]),
        prefix=prefix_of(home) or "",
        environments=list(map(str, environments)),
        ignored=ignored,
        read_only=sorted(apart),
        left_out=sorted(set(contents.left_out) - set(spec.read_only)),
        emptied=sorted(emptied),
        measure=measure,
        imported=imported,
    )


def hold_out(names: list[str], snapshot: Snapshot, files: Path) -> None:
    snapshot.held_out = names
    snapshot.read_only = [name for name in snapshot.read_only if not kinds.is_within(name, names)]
    for name in names:
        if not name.startswith("/"):
            remove(files / name)


def _data_elsewhere(named: set[str]) -> Iterator[str]:
    """Programs come with their installations, and an earlier build in /tmp is made again."""
    for name in named:
        path = Path(name)
        is_installed = name.startswith("/usr/") or path.parent.name in ("bin", "shims")
        is_built = name.startswith("/tmp/") and (
            kinds.is_binary_product(path) or kinds.is_build(path)
        )
        if name.startswith("/") and not (is_installed or is_built or kinds.is_environment(path)):
            yield name


def _copy(home: Path, name: str, files: Path, modified: float) -> None:
    source, copy = home / name, files / name
    if source.is_symlink():
        target = source.readlink()
        copy.symlink_to(os.path.relpath(target, source.parent) if target.is_absolute() else target)
        return
    shutil.copyfile(source, copy)
    copy.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
    os.utime(copy, (modified, modified))
