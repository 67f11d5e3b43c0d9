"""A copy of the starting files that can be put back as it was, at the cost of listing it."""

import filecmp
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from redraft_core.sandbox.base import hand_over, remove

Listing = dict[str, os.stat_result]
"""By relative path. A folder comes before what it holds."""


def list_folder(folder: Path, enters: Callable[[str], bool] = bool) -> Listing:
    """It follows no link."""
    found, waiting = {}, [""]
    while waiting:
        parent = waiting.pop()
        with suppress(OSError), os.scandir(f"{folder}/{parent}") as entries:
            for entry in entries:
                found[name := parent + entry.name] = facts = entry.stat(follow_symlinks=False)
                if is_folder(facts) and enters(name):
                    if facts.st_mode & 0o700 != 0o700:  # A command has locked it.
                        Path(entry.path).chmod(0o755)
                    waiting.append(f"{name}/")
    return found


def is_folder(facts: os.stat_result) -> bool:
    return stat.S_ISDIR(facts.st_mode)


def _stamp(facts: os.stat_result) -> tuple[int, ...]:
    """No command can set a file's time of change, as it can the time of modification."""
    return facts.st_ino, facts.st_ctime_ns, facts.st_size, facts.st_mode


class WorkingCopy:
    """Use it only while no command runs in it."""

    def __init__(self, original: Path, listing: Listing, folder: Path) -> None:
        self.original, self._listing, self.folder = original, listing, folder
        self._stamps: dict[str, tuple[int, ...]] = {}
        """Of the files that are known to equal the original's."""

    def restore(self) -> None:
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o755)
        now = list_folder(self.folder, self._was_folder)
        for name, facts in list(now.items()):
            if is_folder(facts) and self._was_folder(name):
                if stat.S_IMODE(facts.st_mode) != 0o755:
                    (self.folder / name).chmod(0o755)
            elif self._stamps.get(name) != _stamp(facts):
                remove(self.folder / name)
                del now[name]
        for name, facts in self._listing.items():
            if name not in now:
                self._copy(name, facts)

    def changes(self) -> dict[str, os.stat_result | None]:
        """The files and links that differ from the original's. None for one that was deleted."""
        now = {n: facts for n, facts in list_folder(self.folder).items() if not is_folder(facts)}
        gone = (name for name in self._listing.keys() - now.keys() if not self._was_folder(name))
        changed = {name: facts for name, facts in now.items() if not self._is_same(name, facts)}
        return dict(sorted((changed | dict.fromkeys(gone)).items()))

    def written(self) -> set[str]:
        """Unlike `changes`, with the files that were written again as they had been."""
        now = list_folder(self.folder)
        names = (name for name, facts in (self._listing | now).items() if not is_folder(facts))
        return {n for n in names if n not in now or self._stamps.get(n) != _stamp(now[n])}

    def hand_over(self, name: str) -> None:
        """Gives a file that was written from outside, and its folders, to the sandbox's user."""
        for place in (Path(name), *Path(name).parents[:-1]):
            with suppress(FileNotFoundError, NotADirectoryError):
                hand_over(self.folder / place)

    def _was_folder(self, name: str) -> bool:
        return name in self._listing and is_folder(self._listing[name])

    def _copy(self, name: str, facts: os.stat_result) -> None:
        path = f"{self.folder}/{name}"
        if is_folder(facts):
            Path(path).mkdir()
            Path(path).chmod(0o755)
        else:
            shutil.copy2(f"{self.original}/{name}", path, follow_symlinks=False)
        hand_over(path)
        self._stamps[name] = _stamp(os.lstat(path))

    def _is_same(self, name: str, facts: os.stat_result) -> bool:
        if self._stamps.get(name) == _stamp(facts):
            return True
        old, new, before = self.original / name, self.folder / name, self._listing.get(name)
        kind_and_executable = 0o170100
        if not before or (before.st_mode ^ facts.st_mode) & kind_and_executable:
            return False
        if stat.S_ISLNK(facts.st_mode):
            return old.readlink() == new.readlink()
        filecmp.clear_cache()
        return os.access(new, os.R_OK) and filecmp.cmp(old, new, shallow=False)
