"""Which files and folders the user's commands name, and which only the holdout command needs."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path, PurePosixPath

from redraft_tasks.families.repository import kinds
from redraft_tasks.families.repository.contents import Contents
from redraft_tasks.families.repository.stored import Spec

_WORD = re.compile(r"""[^\s'"`=;&|()<>:,]+""")
_QUOTED = re.compile(r"""["']([^"'\n]+)["']""")
_NEVER_SHOWN = {"dev", "proc", "sys", "run", "etc", "bin", "sbin", "lib", "lib64"}


def words_of(command: str) -> list[str]:
    quoted: list[str] = []
    with suppress(ValueError):
        quoted = [word for word in shlex.split(command) if " " in word]
    return [*_WORD.findall(command), *(word.rpartition("=")[2] for word in quoted)]


def with_scripts(command: str, home: Path) -> str:
    """The command, and the text of the shell scripts that it names."""
    scripts = (home / name for name in sorted(_paths_in(command, home)))
    texts = (_text_of(path) for path in scripts if path.suffix in (".sh", ".bash", ""))
    return "\n".join([command, *(re.sub(r"(?m)^\s*#.*", "", text) for text in texts)])


def used_by(command: str, home: Path) -> set[str]:
    """What it names, and what its shell scripts name."""
    return _paths_in(with_scripts(command, home), home)


def named_by(command: str, spec: Spec) -> set[str]:
    """Code that only its shell scripts name is the user's program, unless it prints the metric."""
    home, metric = Path(spec.folder), re.compile(rf"{re.escape(spec.metric)}\s*[:=]")
    code = filter(kinds.is_code, used_by(command, home))
    return _paths_in(command, home) | {n for n in code if metric.search(_text_of(home / n))}


def held_out_of(holdout: str, spec: Spec, contents: Contents) -> set[str]:
    """What the holdout command names or its scripts quote, and nothing else has a use for."""
    home, names = contents.home, [*contents.copied, *contents.inside_read_only]
    needed = {*used_by(spec.run, home), *spec.read_only, *spec.edit}
    data = (name for name in used_by(holdout, home) if not kinds.is_code(name))
    by_holdout = {*named_by(holdout, spec), *data}

    def is_needed(name: str) -> bool:
        return any(kinds.is_within(other, [name]) for other in needed)

    def holds_the_program(name: str) -> bool:
        inner = (each for each in contents.copied if each.startswith(f"{name}/"))
        is_installed = any(map(kinds.is_environment, (home / name, *(home / name).parents)))
        return is_installed or any(kinds.is_code(n) and not _is_for_checks(n) for n in inner)

    own = {name for name in by_holdout if not (is_needed(name) or holds_the_program(name))}
    text = "\n".join(_text_of(home / name) for name in own if kinds.is_code(name))
    quoted = {PurePosixPath(each).name for each in _QUOTED.findall(text)}
    for name in filter(kinds.is_code, contents.copied.keys() - own) if quoted else ():
        other = _text_of(home / name)
        quoted = {each for each in quoted if each not in other}
    arguments = set(words_of(holdout)) - set(words_of(with_scripts(spec.run, home)))
    for name in (*contents.folders, *contents.read_only, *names):
        path = PurePosixPath(name)
        is_its_data = path.name in quoted or (path.stem in arguments and kinds.is_data(name))
        is_its_own = kinds.sounds_held_out(path.name) or (is_its_data and not kinds.is_code(name))
        if is_its_own and not (is_needed(name) or holds_the_program(name)):
            own.add(name)
    return {name for name in own if not kinds.is_within(name.rpartition("/")[0], own)}


def _is_for_checks(name: str) -> bool:
    return kinds.is_test(name) or kinds.sounds_held_out(name)


def _paths_in(command: str, home: Path) -> set[str]:
    """Relative to `home`, unless they lie outside it."""
    words = words_of(command)
    places = [home, *(home / word for flag, word in pairwise(words) if flag in ("cd", "-C"))]
    modules = [word.replace(".", "/") for flag, word in pairwise(words) if flag == "-m"]
    words += [form for module in modules for form in (f"{module}.py", f"{module}/__main__.py")]
    found = set()
    for path in (path for pair in product(places, words) for path in _expanded(*pair)):
        if path.is_relative_to(home) and path != home:
            found.add(str(path.relative_to(home)))
        elif len(path.parts) > 2 and path.parts[1] not in _NEVER_SHOWN and path != home:
            found.add(str(path))
    return found


def _expanded(place: Path, word: str) -> Iterator[Path]:
    """A glob of code, as in `cc *.c`, is the user's program."""
    word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: str(Path.home()), word)
    word = re.sub(r"^\$\{?PWD\}?/", "", word)
    if os.path.lexists(path := os.path.normpath(place / word)):
        yield Path(path)
    elif "*" in word and len(word) < 256:
        found = glob.glob(word, root_dir=place)  # noqa: PTH207
        yield from (Path(os.path.normpath(place / n)) for n in found if not kinds.is_code(n))


def _text_of(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > 2**20 or kinds.is_binary_product(path):
        return ""
    return path.read_text(errors="replace")
