"""Asks git what a folder ignores, and makes and applies patches. It never writes to a `.git`."""

import os
import shutil
import subprocess
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.sandbox.scratch import Scratch

_AS_THEY_ARE = "* -text -eol -ident -filter -working-tree-encoding !diff"


class GitError(Exception):
    pass


def _git(folder: Path, *words: str, feed: bytes = b"", env: Mapping[str, str] = {}) -> bytes:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    done = subprocess.run(
        ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words],
        cwd=folder,
        input=feed,
        env={**inherited, **env},
        capture_output=True,
        start_new_session=True,  # Or Ctrl-C would kill it, and pass for a bad patch.
    )
    if done.returncode and done.stderr:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def _joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def _split(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def prefix_of(folder: Path) -> str | None:
    """The folder's path within its repository, or None without one."""
    try:
        return os.fsdecode(_git(folder, "rev-parse", "--show-prefix")).removesuffix("\n")
    except GitError:
        return None


class Git:
    """A repository of our own, which reads none of the user's configuration."""

    def __init__(self) -> None:
        if not shutil.which("git"):
            raise UsageError("A patch is made by git, which is not on PATH. Install it.")
        self._alone = threading.RLock()
        """Branches and seeds share its index and attributes."""
        self._scratch = Scratch()
        self._home = self._scratch.path
        _git(self._home, "init", "--quiet", "--bare", "--template=")
        (self._home / "info").mkdir()
        self._set_attributes(_AS_THEY_ARE)

    def ignored_in(self, folder: Path) -> set[str]:
        """By the rules of the folder's repository, or else by its own `.gitignore` files."""
        words = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        is_own = prefix_of(folder) is not None and (
            (folder / ".git").exists() or _git(folder, "ls-files", "-z")
        )
        listed = _git(folder, *words) if is_own else self._run(folder, *words)
        return {name.removesuffix("/") for name in _split(listed)}

    def would_ignore(self, folder: Path, names: Iterable[str]) -> set[str]:
        words = "check-ignore", "--no-index", "-z", "--stdin"
        found = self._run(folder, *words, feed=_joined(f"./{name}" for name in names))
        return {name.removeprefix("./") for name in _split(found)}

    def diff(self, old: tuple[Path, list[str]], new: tuple[Path, list[str]], prefix: str) -> str:
        """Each side is a folder and those of the changed files that it holds."""
        prefixes = f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
        with self._alone:
            words = "diff-tree", "-p", "--binary", *prefixes, self._tree(*old), self._tree(*new)
            try:
                return self._run(self._home, *words).decode()
            except UnicodeDecodeError:  # A record holds UTF-8, as a binary patch does.
                self._set_attributes(f"{_AS_THEY_ARE} -diff")
                patch = self._run(self._home, *words).decode()
                self._set_attributes(_AS_THEY_ARE)
                return patch

    def apply(self, patch: str, folder: Path, prefix: str, *options: str) -> bytes:
        """It changes all the files or none. Raises GitError."""
        words = "apply", "--whitespace=nowarn", f"-p{1 + prefix.count('/')}", *options
        return self._run(folder, *words, feed=patch.encode())

    def changes(self, patch: str, prefix: str) -> dict[str, str]:
        """By file, the numbers of lines added and removed."""
        rows = _split(self.apply(patch, self._home, prefix, "--numstat", "-z"))
        fields = (row.split("\t", 2) for row in rows)
        return {
            name: "binary" if more == "-" else f"+{more} -{less}" for more, less, name in fields
        }

    def _tree(self, folder: Path, names: list[str]) -> str:
        (self._home / "index").unlink(missing_ok=True)
        self._run(folder, "update-index", "--add", "-z", "--stdin", feed=_joined(names))
        return self._run(folder, "write-tree").decode().strip()

    def _set_attributes(self, line: str) -> None:
        (self._home / "info/attributes").write_text(f"{line}\n")

    def _run(self, folder: Path, *words: str, feed: bytes = b"") -> bytes:
        places = {"GIT_DIR": str(self._home), "GIT_WORK_TREE": str(folder.absolute())}
        unread = dict.fromkeys(("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"), os.devnull)
        with self._alone:
            return _git(folder, *words, feed=feed, env=places | unread)
