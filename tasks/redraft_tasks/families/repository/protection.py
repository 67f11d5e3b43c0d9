"""Which files a candidate may change."""

import sys
from collections.abc import Collection
from pathlib import PurePosixPath

from redraft_tasks.families.repository import kinds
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
_IMPORTED_FIRST = {*sys.stdlib_module_names, "sitecustomize", "usercustomize", "pytest", "_pytest"}


class Protection:
    def __init__(
        self, spec: Spec, snapshot: Snapshot, files: Collection[str], words: Collection[str]
    ) -> None:
        """`words` are those of the commands."""
        self._edit, self._files, self._named = spec.edit, files, set(snapshot.named)
        self._unseen = {*snapshot.read_only, *snapshot.held_out, *snapshot.left_out}
        self._unseen |= {*snapshot.ignored, *snapshot.emptied}
        self._build_files = {name for word in words for name in _BUILD_FILES.get(word, ())}
        self._script_folders = {"", *(name.rpartition("/")[0] for name in self._named)}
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
            name in self._named
            or kinds.is_test(name)
            or kinds.is_data(name)
            or PurePosixPath(name).name in self._build_files
            or (kinds.is_within(name, self._named) and not kinds.is_code(name))
            or (name not in self._files and self._shadows_a_module(name))
        )

    def _shadows_a_module(self, name: str) -> bool:
        """A new `statistics.py` beside the benchmark would be imported in place of Python's."""
        place, _, module = name.removesuffix("/__init__.py").rpartition("/")
        is_python = name.endswith((".py", ".so"))
        return (
            is_python and place in self._script_folders and module.split(".")[0] in _IMPORTED_FIRST
        )
