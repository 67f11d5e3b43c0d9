"""The memory and disk that a command's processes hold together, also in files without a name."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

Processes = Sequence[psutil.Process]
_MAPPING = re.compile(rb"^\w+-\w+ \S+ \w+ (\w+):(\w+) (\d+).*?^Pss: +(\d+)", re.M | re.S)


def disk_use(folder: Path, members: Processes = ()) -> int:
    """With the files that `members` has deleted there and still holds open."""
    # By inode, so that a file with several names counts once.
    sizes = {facts.st_ino: _size(facts) for facts in _entries(folder)}
    with suppress(OSError):
        device = folder.stat().st_dev
        sizes |= {f.st_ino: _size(f) for f in _unnamed_files(members) if f.st_dev == device}
    return sum(sizes.values())


def is_above_memory(
    members: Processes, limit: int, in_memory: Sequence[str], workspace: Path | None
) -> bool:
    """`in_memory` are the sandbox's folders that live there. `workspace` has a limit of its own."""
    folders = _folder_sizes(members, in_memory)
    counted_apart = set(folders)
    with suppress(OSError):
        counted_apart |= {workspace.stat().st_dev} if workspace else set()
    unnamed = (facts for facts in _unnamed_files(members) if facts.st_dev not in counted_apart)
    files = {(facts.st_dev, facts.st_ino): _size(facts) for facts in unnamed}
    room = limit - sum(folders.values()) - sum(files.values())
    resident = {}
    for member in members:
        with suppress(psutil.Error):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) <= room:
        return False
    # Forks share pages, and those files may be mapped. Counting each page once is exact but slow.
    for member in resident:
        with suppress(OSError):
            resident[member] = sum(
                size
                for device, inode, size in _mappings(member)
                if device not in folders and (device, inode) not in files
            )
    return sum(resident.values()) > room


def _size(facts: os.stat_result) -> int:
    return facts.st_blocks * 512


def _entries(folder: Path) -> Iterator[os.stat_result]:
    waiting = [str(folder)]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)


def _unnamed_files(members: Processes) -> Iterator[os.stat_result]:
    """Open files that were deleted, or made by memfd_create."""
    for member in members:
        with suppress(OSError), os.scandir(f"/proc/{member.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if os.readlink(descriptor).endswith(" (deleted)"):  # noqa: PTH115
                        yield descriptor.stat()


def _folder_sizes(members: Processes, folders: Sequence[str]) -> dict[int, int]:
    """Bytes used, by device. The first process is skipped, since it stays outside the sandbox."""
    for member in members[1:]:
        with suppress(OSError):
            paths = [Path(f"/proc/{member.pid}/root{folder}") for folder in folders]
            found = {path.stat().st_dev: os.statvfs(path) for path in paths}
            return {device: (s.f_blocks - s.f_bfree) * s.f_frsize for device, s in found.items()}
    return {}


def _mappings(member: psutil.Process) -> Iterator[tuple[int, int, int]]:
    """Each mapping's device and inode, and the process's share of its pages in bytes."""
    for major, minor, inode, kib in _MAPPING.findall(
        Path(f"/proc/{member.pid}/smaps").read_bytes()
    ):
        yield os.makedev(int(major, 16), int(minor, 16)), int(inode), int(kib) * 1024
