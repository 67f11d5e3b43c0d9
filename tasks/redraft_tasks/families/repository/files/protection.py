"""Which files a candidate may change."""

import re
import sys
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.commands import named_in, text_of, with_scripts
from redraft_tasks.families.repository.stored import Snapshot, Spec

_BUILD_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "cmake": ("CMakeLists.txt", "CMakePresets.json"),
    "cargo": ("Cargo.toml", "build.rs"),
    "npm": ("package.json",),
    "yarn": ("package.json",),
    "pnpm": ("package.json",),
    "mvn": ("pom.xml",),
    "just": ("justfile",),
}
"""By program, the files that tell it what to run."""
_CHECKS = re.compile(
    r"check(s|er)?|verify|validate|eval(uate|uation)?|metrics?|scor(e|er|ing)|grader?|judge"
    r"|harness|measure|tim(er|ing)|perf"
)
_IMPORT = re.compile(r"(?m)^\s*(?:from +(\w+)|import +([\w, ]+))")
_IMPORTED_FIRST = {*sys.stdlib_module_names, "sitecustomize", "usercustomize", "pytest", "_pytest"}


def printing_of(metric: str) -> re.Pattern[str]:
    """Finds code that prints the metric's line."""
    return re.compile(rf"""(?:["'`]|\\n|echo +){re.escape(metric)} ?[:=]""")


def measure_of(spec: Spec, files: Collection[str]) -> tuple[list[str], list[str]]:
    """The files and folders that make up the measure, and the packages that it imports."""
    home, prints = Path(spec.folder), printing_of(spec.metric)
    commands = f"{spec.run}\n{spec.holdout or ''}"
    code = [name for name in files if kinds.is_code(name)]
    measure = named_in(commands, home) | {n for n in code if prints.search(text_of(home / n))}
    texts = (text_of(home / name) for name in measure if kinds.is_code(name))
    text = "\n".join([with_scripts(commands, home), *texts])
    checks = set(filter(_CHECKS.fullmatch, re.findall(r"\w+", text)))
    measure |= {name for name in code if PurePosixPath(name).stem in checks}
    imported = set(re.findall(r"\w+", " ".join(map(" ".join, _IMPORT.findall(text)))))
    own = {part.partition(".")[0] for name in code for part in name.split("/")}
    return sorted(measure), sorted(imported - own)


def inputs_of(measure: Collection[str], opened: set[str], home: Path) -> set[str]:
    """The files that the measure reads for itself, such as its sizes or expected results.

    Where the command runs no other code, these are all that there is to improve.
    """
    code = set(filter(kinds.is_code, opened))
    program = {name for name in code if name not in measure and not kinds.is_test(name)}
    its, others = ("\n".join(text_of(home / n) for n in side) for side in (code - program, program))
    names = {name: PurePosixPath(name).name for name in opened - code if program}
    return {name for name, own in names.items() if own in its and own not in others}


class Protection:
    def __init__(
        self, spec: Spec, snapshot: Snapshot, files: Collection[str], words: Collection[str]
    ) -> None:
        """`words` are those of the commands."""
        self._edit, self._files, self._measure = spec.edit, files, set(snapshot.measure)
        self._unseen = {*snapshot.read_only, *snapshot.held_out, *snapshot.left_out}
        self._unseen |= {*snapshot.ignored, *snapshot.emptied}
        self._build_files = {name for word in words for name in _BUILD_FILES.get(word, ())}
        self._script_folders = {"", *(name.rpartition("/")[0] for name in self._measure)}
        self._packages = _IMPORTED_FIRST.union(snapshot.imported)
        # `--edit train.py` means that file, but `--edit "*.py"` does not mean the benchmark.
        self._meant = [
            glob
            for glob in spec.edit
            if (matched := [name for name in files if kinds.matches(name, [glob])] or [glob])
            if all(map(self.is_measure, matched))
        ]

    def may_change(self, name: str) -> bool:
        if kinds.is_within(name, self._unseen):
            return False
        if self.is_measure(name):
            return kinds.matches(name, self._meant)
        return not self._edit or kinds.matches(name, self._edit)

    def is_measure(self, name: str) -> bool:
        return (
            name in self._measure
            or kinds.is_test(name)
            or kinds.is_data(name)
            or PurePosixPath(name).name in self._build_files
            or (kinds.is_within(name, self._measure) and not kinds.is_code(name))
            or (name not in self._files and self._shadows_a_package(name))
        )

    def _shadows_a_package(self, name: str) -> bool:
        """A new `statistics.py` beside the benchmark would be imported in place of Python's."""
        place, _, module = name.removesuffix("/__init__.py").rpartition("/")
        is_found_first = name.endswith((".py", ".so")) and place in self._script_folders
        return is_found_first and module.partition(".")[0] in self._packages
