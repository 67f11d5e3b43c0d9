"""Reading and writing files so that a kill at any moment leaves them whole."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import msgspec

from redraft_core.base.console import notify_once
from redraft_core.base.errors import Damaged, UsageError
from redraft_core.base.nesting import TOO_DEEP

FORMAT = 1
"""The version of each stored file but a run's manifest. Stored checksums depend on it."""
SPEC = "task.yaml"
LIBRARY = "skills.jsonl"
PRIVATE = "PRIVATE.txt"
LOCK = ".lock"

T = TypeVar("T")


def well_formed(text: str) -> str:
    """With ? for each lone surrogate, which JSON allows and UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def read_text(path: Path, max_mib: int = 512) -> str:
    """Text as editors and spreadsheets save it, with Unix line ends."""
    return decode_file(path, max_mib)[0]


def decode_file(path: Path, max_mib: int = 512) -> tuple[str, bool]:
    """The text, and whether its encoding had to be guessed."""
    try:
        if path.stat().st_size > max_mib * 2**20:
            raise UsageError(f"{path} is larger than the limit of {max_mib} MiB.")
        text, is_guessed = _decoded(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise Damaged(f"{path} is damaged: {error}. Save it again as UTF-8.") from None
    return unix_lines(text.removeprefix("\ufeff")), is_guessed


def _decoded(data: bytes) -> tuple[str, bool]:
    with suppress(UnicodeError):
        return data.decode(), False
    import ftfy  # Slow to import, and seldom needed.

    text, encoding = ftfy.guess_bytes(data)
    # Valid Unicode is never rewritten, since code and test data may mean what looks garbled.
    return (text, False) if encoding.startswith("utf") else (ftfy.fix_encoding(text), True)


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "redraft")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `folder` once it is filled."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial-{checksum(folder.name)}-"
    # A kill leaves one behind, unlocked. `glob` is slower, and a tree has thousands of folders.
    names = [name for name in os.listdir(folder.parent) if name.startswith(prefix)]  # noqa: PTH208
    for work in filter(Path.exists, (folder.parent / name / "work" for name in names)):
        with suppress(OSError), filelock.FileLock(work.with_name("lock"), timeout=0):
            shutil.rmtree(work.parent)
    with (
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=prefix) as scratch,
        filelock.FileLock(Path(scratch, "lock")),
    ):
        (partial := Path(scratch, "work")).mkdir()
        yield partial
        try:
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():  # Or another command has built the same in the meantime.
                raise


def not_through_a_link(path: str | Path, flags: int) -> int:
    """An `opener` for `open`. A folder from elsewhere may hold symlinks to any file."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)


def write_whole(path: Path, data: bytes) -> None:
    if not (folder := path.parent).is_dir():
        folder.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=not_through_a_link) as file:
            file.write(data)
    except OSError as error:
        partial.unlink(missing_ok=True)
        error.filename = str(path)
        raise
    partial.replace(path)


def link_or_copy(file: Path, place: Path) -> None:
    """For a file that may have gigabytes. It replaces what is at `place`."""
    place.unlink(missing_ok=True)
    try:
        place.hardlink_to(file)
    except OSError:
        shutil.copy(file, place)


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_json(path: Path, value: object) -> None:
    write_whole(path, as_json(value))


class _Versioned(msgspec.Struct):
    format: int


def check_format(version: int, path: Path, newest: int = FORMAT) -> None:
    if version > newest:
        raise UsageError(f"{path} has format {version}, which needs a newer Redraft.")


def read_json(path: Path, kind: type[T], newest: int = FORMAT) -> T:
    text = read_text(path)
    try:
        check_format(msgspec.json.decode(text, type=_Versioned).format, path, newest)
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise Damaged(f"{path} is damaged: {error}.") from None
    except RecursionError:
        raise Damaged(f"{path} is damaged: {TOO_DEEP}.") from None


def read_derived(path: Path, kind: type[T], remedy: str) -> T | None:
    """A file that can be made again counts as missing if it is damaged."""
    try:
        return read_json(path, kind) if path.exists() else None
    except Damaged as error:
        notify_once(f"Warning: {error} {remedy}")
        return None


def checksum(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def checksum_files(paths: Iterable[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return checksum(digests)


@contextmanager
def claim(folder: Path, marker: str | None = None) -> Iterator[None]:
    """Lock `folder`. With `marker`, it must be empty or hold a file of that name."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise UsageError(
            f"Another command is working in {folder}. Wait for it, or use another --save-path."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock:
        if marker and not (folder / marker).exists() and any(folder.glob("[!.]*")):
            raise UsageError(f"{folder} already holds other files. Use another --save-path.")
        yield


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    found = []
    for key in {**before, **now}:
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            found += [f"{key}.{inner}" for inner in differences(old, new)]
        elif old != new:
            found.append(f"{key} was {old!r}, now {new!r}")
    return found


def refuse_changes(
    folder: Path, changes: list[str], remove: str = "that folder", note: str = ""
) -> None:
    if changes:
        more = f"; and {len(changes) - 5} more" if len(changes) > 5 else ""
        raise UsageError(
            f"{folder} holds a different experiment: {'; '.join(changes[:5])}{more}. "
            f"Undo the change, use another --save-path, or remove {remove} to make it anew."
            + (f" {note}" if note else "")
        )


def mark_private(folder: Path) -> None:
    folder.chmod(0o700)
    write_whole(folder / ".gitignore", b"*\n")
    notice = "This folder holds benchmark questions that their owners ask never to be published.\n"
    write_whole(folder / PRIVATE, notice.encode())


def unmark_private(folder: Path) -> None:
    if (folder / PRIVATE).exists():
        folder.chmod(folder.parent.stat().st_mode)
        (folder / ".gitignore").unlink(missing_ok=True)
        (folder / PRIVATE).unlink()
