"""The files of an ICPC package, in a folder or an archive. Nothing outside it is ever read."""

import os
import re
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.files import read_text
from redraft_core.sandbox.scratch import Scratch
from redraft_synth.admission.drafts import DAMAGED_ZIP, MOST_LEVELS
from redraft_tasks.admission import malformed, too_large

MAX_MIB, MAX_TEXT_MIB, MAX_FILES = 1024, 4, 100_000
_MARKS = ("problem.yaml", "domjudge-problem.ini", "data/secret")


def is_package(path: Path) -> bool:
    if path.is_dir():
        return any(os.path.lexists(path / mark) for mark in _MARKS)
    return path.suffix.lower() in (".zip", ".kpp") and path.is_file()


class Package:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def name(self, path: Path) -> Path:
        return path.relative_to(self.root)

    def inside(self, path: Path) -> Path:
        """Where `path` really is."""
        real = Path(os.path.realpath(path))
        # At a circle of links, realpath leaves the rest of the path unresolved.
        if not real.is_relative_to(self.root) or os.path.realpath(real) != str(real):
            raise malformed(
                f"{self.name(path)} leads outside the package. Copy the file in its place."
            )
        if real.exists() and not (real.is_file() or real.is_dir()):
            raise malformed(f"{self.name(path)} is not a plain file.")
        return real

    def entries(self, folder: Path) -> list[Path]:
        """Without those that the format says to ignore."""
        return sorted(folder.glob("[!.-]*")) if self.inside(folder).is_dir() else []

    def files(self, folder: Path) -> list[Path]:
        """At any depth, and through links."""
        walked = list(islice(self._walk(folder, ()), MAX_FILES + 1))
        files = [path for path in walked if not path.is_dir()]
        real = {self.inside(file) for file in files}
        _refuse_size(len(walked), (file.stat().st_size for file in real if file.exists()))
        return files

    def read(self, path: Path) -> bytes:
        return self.inside(path).read_bytes()

    def text(self, path: Path) -> str:
        return read_text(self.inside(path), MAX_TEXT_MIB)

    def joined(self, path: Path, directive: re.Pattern[str], read: Callable[[Path], str]) -> str:
        """With each file that a `directive` names put in its place, once."""
        done = set()

        def whole(file: Path, level: int) -> str:
            _refuse_depth(level)
            if self.inside(file) in done:
                return ""
            done.add(self.inside(file))
            return directive.sub(partial(included, file.parent, level), read(file))

        def included(folder: Path, level: int, match: re.Match[str]) -> str:
            names = () if match[1].startswith("/") else (match[1], match[1] + ".tex")
            file = next(filter(os.path.isfile, (folder / name for name in names)), None)
            return whole(file, level + 1) + "\n" if file else match[0]

        return whole(path, 0)

    def _walk(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if (real := self.inside(folder)) in above:
            raise malformed(f"{self.name(folder)} is a link that leads in a circle.")
        _refuse_depth(len(above))
        for entry in self.entries(folder):
            yield entry
            if entry.is_dir():
                yield from self._walk(entry, (*above, real))


@contextmanager
def opened(path: Path) -> Iterator[Package]:
    """Whatever cannot be read within the block rejects the problem."""
    with Scratch() as scratch:
        root = path.resolve() if path.is_dir() else _unpacked(path, scratch.resolve())
        try:
            yield Package(root)
        except (OSError, UsageError) as error:
            said = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else error
            raise malformed(str(said).replace(f"{root}/", "")) from None


def _unpacked(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            _extract(archive, Package(folder))
        inner = [entry for entry in folder.iterdir() if entry.is_dir() and is_package(entry)]
    except DAMAGED_ZIP as error:
        raise malformed(f"{path} cannot be unpacked: {error}.") from None
    if not is_package(folder) and len(inner) != 1:
        raise malformed(f"{path} must hold exactly one package. Unpack it first.")
    return folder if is_package(folder) else Package(folder).inside(inner[0])


def _extract(archive: zipfile.ZipFile, package: Package) -> None:
    members = archive.infolist()
    _refuse_size(len(members), (member.file_size for member in members))
    # Links come last, so that no file is written through one.
    for member in sorted(members, key=_is_link):
        if member.filename.startswith("/") or ".." in Path(member.filename).parts:
            raise malformed(f"{member.filename} leads outside the package.")
        _refuse_depth(member.filename.count("/"))
        if _is_link(member):
            place = package.inside(package.root / member.filename)
            place.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as target:
                place.symlink_to(os.fsdecode(target.read(4096)))
        else:
            archive.extract(member, package.root)


def _is_link(member: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)


def _refuse_size(count: int, sizes: Iterable[int]) -> None:
    if count > MAX_FILES or sum(sizes) > MAX_MIB * 2**20:
        raise too_large(
            f"It passes the limit of {MAX_MIB} MiB or {MAX_FILES:,} files. Remove some tests."
        )


def _refuse_depth(levels: int) -> None:
    if levels > MOST_LEVELS:
        raise too_large(f"Its folders or included files go over {MOST_LEVELS} deep.")
