"""Which files and folders a command names, itself or through the scripts that it calls."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path

import msgspec

from redraft_tasks.families.repository.files import kinds

_WORD = re.compile(r"""[^\s'"`=;&|()<>:,@]+""")
_RULE = re.compile(r"(?m)^([^\s:=#][^:=\n]*):(?!=)([^\n]*)((?:\n\t[^\n]*)*)")
_NEVER_SHOWN = {"dev", "proc", "sys", "run", "etc", "bin", "sbin", "lib", "lib64"}


class _Package(msgspec.Struct):
    scripts: dict[str, str] = {}


def words_of(command: str) -> list[str]:
    quoted: list[str] = []
    with suppress(ValueError):
        quoted = [word for word in shlex.split(command) if re.search(r"[ @]", word)]
    return [*_WORD.findall(command), *(word.rpartition("=")[2] for word in quoted)]


def with_scripts(command: str, home: Path) -> str:
    """The command, with the shell scripts, `make` rules and npm scripts that it calls."""
    parts, size = {command: None}, 0
    while size < len(parts):
        size, text = len(parts), "\n".join(parts)
        paths = (home / name for name in sorted(named_in(text, home)))
        scripts = [text_of(path) for path in paths if path.suffix in (".sh", ".bash")]
        scripts += _rules(set(words_of(text)), home)
        parts |= dict.fromkeys(re.sub(r"(?m)^\s*#.*", "", script) for script in scripts)
    return "\n".join(parts)


def _rules(words: set[str], home: Path) -> Iterator[str]:
    if "make" in words:
        for number, (targets, needs, recipe) in enumerate(
            _RULE.findall(text_of(home / "Makefile"))
        ):
            if words.intersection(targets.split()) or not (number or targets.startswith(".")):
                yield needs + recipe
    if words & {"npm", "yarn", "pnpm"}:
        with suppress(msgspec.DecodeError):
            scripts = msgspec.json.decode(text_of(home / "package.json"), type=_Package).scripts
            yield from (script for name, script in scripts.items() if name in words)


def named_in(text: str, home: Path) -> set[str]:
    """Relative to `home`, unless they lie outside it."""
    words = words_of(text)
    places = {home, *(home / word for flag, word in pairwise(words) if flag in ("cd", "-C"))}
    modules = [word.replace(".", "/") for flag, word in pairwise(words) if flag == "-m"]
    words += [form for module in modules for form in (f"{module}.py", f"{module}/__main__.py")]
    found = set()
    for path in {path for pair in product(places, set(words)) for path in _expanded(*pair)}:
        if home in path.parents:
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
    elif "*" in word and re.search(r"\w", word) and len(word) < 256:
        found = glob.glob(word, root_dir=place)  # noqa: PTH207
        yield from (Path(os.path.normpath(place / n)) for n in found if not kinds.is_code(n))


def text_of(path: Path) -> str:
    """Empty for anything but a small file."""
    if not path.is_file() or path.stat().st_size > 2**20:
        return ""
    return path.read_text(errors="replace")
