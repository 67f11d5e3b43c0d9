"""Sorts a folder's contents into what is copied, what is shown read-only and what stays out."""

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.store.run import MANIFEST
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.git import Git
from redraft_tasks.families.repository.stored import Spec

LARGE_FILE_BYTES, LARGE_FOLDER_BYTES, LARGE_FOLDER_FILES = 16 * 2**20, 64 * 2**20, 20_000
MOST_FILES, MOST_MOUNTS = 100_000, 200


class Contents:
    """Names are relative to the folder, unless they lie outside it."""

    def __init__(self, spec: Spec, git: Git, run: Path, outputs: Collection[str] = ()) -> None:
        """`run` may lie within the folder. The command writes to `outputs`, so none is shown."""
        self._outputs = outputs
        self.home, self._unwanted, self._git = Path(spec.folder), spec.leave_out, git
        self._run = run.resolve()
        self.copied: dict[str, int] = {}
        """Files and links, with their sizes."""
        self.folders: list[str] = []
        self.ignored = git.ignored_in(self.home)
        self.read_only: list[str] = []
        self.inside_read_only: list[str] = []
        self.left_out: list[str] = []
        self.emptied: list[str] = []
        self._read("")
        self._show_large_folders()
        self._refuse_too_many()

    def show(self, name: str, is_wanted: bool = False) -> None:
        """Read-only, but for any keys in it. The user has asked for one that `is_wanted`."""
        path = self.home / name
        if name in self.read_only:
            return
        if name in self._outputs:
            if not name.startswith("/"):
                self._leave_out(name)
            return
        if self._holds_too_much(path) or (kinds.is_secret(path.resolve()) and not is_wanted):
            self.left_out.append(name)
            return
        self.read_only.append(name)
        is_installed = kinds.is_installed(path)
        for parent, folders, files in os.walk(path):
            for each in (*folders, *files):
                inner = name + f"{parent}/{each}".removeprefix(str(path))
                if not each.isprintable():
                    continue
                if self._stays_out(inner):
                    self.left_out.append(inner)
                    folders[:] = [folder for folder in folders if folder != each]
                elif not is_installed:
                    self.inside_read_only.append(inner)
                    self._follow(self.home / inner)
            if is_installed:  # Its packages need their certificates and sample keys.
                break

    def _follow(self, link: Path) -> None:
        if link.is_symlink() and link.exists() and len(self.read_only) < MOST_MOUNTS:
            target = os.path.normpath(link.parent / link.readlink())
            is_shown = kinds.is_within(target, self.read_only) or target.startswith("/usr/")
            if not (is_shown or Path(target).is_relative_to(self.home)):
                self.show(target)

    def _holds_too_much(self, path: Path) -> bool:
        """Whether showing it would show the whole folder, or the user's home."""
        return any(own.is_relative_to(path.resolve()) for own in (self.home, Path.home()))

    def _stays_out(self, name: str, is_ignored: bool = False) -> bool:
        path = self.home / name
        is_a_run = (path / MANIFEST).exists() and (path / "cases").is_dir()
        is_unwanted = is_a_run or path == self._run or kinds.matches(name, self._unwanted)
        return is_unwanted or kinds.is_secret(path, is_ignored)

    def _leave_out(self, name: str) -> None:
        (self.emptied if (self.home / name).is_dir() else self.left_out).append(name)

    def _read(self, parent: str) -> None:
        for entry in sorted(os.scandir(self.home / parent), key=lambda entry: entry.name):
            name, path = parent + entry.name, Path(entry.path)
            if kinds.is_cache(name):
                continue
            if not name.isprintable():
                notify(f"Left out, since its name is not plain UTF-8 text: {name!a}.")
            elif kinds.matches(name, self._unwanted):
                self._leave_out(name)
            elif self._stays_out(name, kinds.is_within(name, self.ignored)) or (
                entry.is_symlink() and kinds.is_secret(path.resolve())
            ):
                self.left_out.append(name)
            elif not (entry.is_symlink() or os.access(path, os.R_OK)):
                raise UsageError(
                    f"Cannot read {path}. Make it readable, or use --leave-out {name}."
                )
            elif entry.is_symlink():
                if path.exists() and not path.resolve().is_relative_to(self.home):
                    self.show(name)
                else:
                    self.copied[name] = 0
            elif entry.is_dir():
                self._read_folder(name, path)
            elif entry.is_file():
                if (size := entry.stat().st_size) > LARGE_FILE_BYTES:
                    self.show(name)
                else:
                    self.copied[name] = size
        self._refuse_too_many(20 * MOST_FILES)

    def _read_folder(self, name: str, path: Path) -> None:
        is_ignored = kinds.is_within(name, self.ignored)
        if kinds.is_installed(path):
            self.show(name)
        elif kinds.is_build(path) or (is_ignored and kinds.OUTPUT_FOLDERS.fullmatch(path.name)):
            self.emptied.append(name)
        elif is_ignored and path.suffix != ".egg-info" and not kinds.is_within(name, self._outputs):
            self.show(name)
        else:
            if (path / ".git").exists():
                self.ignored |= {f"{name}/{each}" for each in self._git.ignored_in(path)}
            self.folders.append(name)
            self._read(f"{name}/")

    def _show_large_folders(self) -> None:
        sizes, counts, with_code = Counter[str](), Counter[str](), set[str]()
        for name, size in self.copied.items():
            parents = list(map(str, PurePosixPath(name).parents[:-1]))
            sizes.update(dict.fromkeys(parents, size))
            counts.update(parents)
            with_code.update(parents if kinds.is_code(name) else ())
        large: set[str] = set()
        for name in sorted(sizes.keys() - with_code):
            is_large = sizes[name] > LARGE_FOLDER_BYTES or counts[name] > LARGE_FOLDER_FILES
            if is_large and not kinds.is_within(name, large):
                large.add(name)
        self.copied = {n: size for n, size in self.copied.items() if not kinds.is_within(n, large)}
        for names in (self.folders, self.read_only, self.left_out, self.emptied):
            names[:] = [name for name in names if not kinds.is_within(name, large)]
        for name in sorted(large):
            self.show(name)

    def _refuse_too_many(self, most: int = MOST_FILES) -> None:
        if len(self.copied) > most:
            raise UsageError(
                f"{self.home} has over {MOST_FILES:,} files to copy. Name a subfolder, list its "
                "data in .gitignore, or use --leave-out."
            )
