"""A task that has yet to be admitted."""

import os
import shutil
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Files = Mapping[str, str | bytes | Path]
"""A task folder's contents, by relative path. A Path is a file to copy."""
_LEFT_OUT = (".git", "__pycache__")
SOLUTIONS = "solutions"
"""The folder of a task's `baseline` and `reference`, which no agent sees."""


class Unfit(Exception):
    """Why a task is rejected: a word to count by, and a sentence with the cause and the fix."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True)
class Draft:
    name: str
    """Its folder's."""
    files: Callable[[], Files]
    """The same each time. Raises Unfit."""


def write_files(folder: Path, files: Files) -> None:
    """Readable by the sandbox's user, whatever the umask."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy(content, folder / name)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.stat().st_mode & stat.S_IXUSR else 0o644)


def plain_files(folder: Path, follow_links: bool = False) -> dict[str, Path]:
    """A link that a model made could lead to any of the user's own."""
    files, waiting = {}, [folder]
    try:
        while waiting:
            path = waiting.pop()
            mode, name = path.stat(follow_symlinks=follow_links).st_mode, path.relative_to(folder)
            if stat.S_ISDIR(mode):
                waiting += (p for p in path.iterdir() if p.name not in _LEFT_OUT)
            elif stat.S_ISREG(mode) and path != folder and os.access(path, os.R_OK):
                files[name.as_posix()] = path
            else:
                raise Unfit("malformed", f"{folder.name / name} is a link, or cannot be read.")
    except OSError as error:
        raise Unfit(
            "malformed", f"Cannot read {Path(error.filename).name}: {error.strerror}."
        ) from None
    return files
