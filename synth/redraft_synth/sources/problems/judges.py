"""Finds the online-judge problems at a path, and drafts a task from each."""

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, count
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_synth.admission.drafts import Draft
from redraft_synth.sources.problems import code_contests, icpc, package
from redraft_synth.sources.problems.judged import MIN_TESTS


def problem_drafts(path: Path, max_tests: int) -> Iterator[Draft]:
    """Reads no further than it is asked to. Raises UsageError at once for a wrong path."""
    if max_tests < MIN_TESTS:
        raise UsageError(
            f"A task needs {MIN_TESTS} tests or more, since feedback and the grade use different "
            "ones. Raise --max-tests."
        )
    try:
        found = _titled_drafts(path, max_tests)
        first = next(found, None)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not first:
        raise UsageError(
            f"{path} holds no problems. Name an ICPC package (a folder with problem.yaml, or its "
            ".zip or .kpp), a CodeContests file (.jsonl, .jsonl.gz, .parquet), or a folder of them."
        )
    return _with_unique_names(chain([first], found))


def task_stem(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower())[-80:].strip("-") or "problem"


def _with_unique_names(drafts: Iterator[Draft]) -> Iterator[Draft]:
    taken: set[str] = set()
    for draft in drafts:
        stem = task_stem(draft.name)
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        name = next(name for name in names if name not in taken)
        taken.add(name)
        yield Draft(name, draft.files)


def _titled_drafts(path: Path, max_tests: int) -> Iterator[Draft]:
    """Each is named by its problem's title, which may repeat and may suit no folder."""
    if package.is_package(path):
        title = path.resolve().name if path.is_dir() else path.stem
        yield Draft(title, partial(icpc.package_files, path, max_tests))
    elif not path.is_dir():
        yield from code_contests.drafts(path, max_tests)
    else:
        for inner in inputs(path):
            if package.is_package(inner):
                place = inner.relative_to(path)
                title = str(place if inner.is_dir() else place.with_suffix(""))
                yield Draft(title, partial(icpc.package_files, inner, max_tests))
            else:
                yield from code_contests.drafts(inner, max_tests)


def inputs(folder: Path) -> list[Path]:
    """The packages at any depth, or else the shards of a data set."""
    packages, shards = [], []
    for parent, folders, files in os.walk(folder):
        shown = [Path(parent, name) for name in folders + files if not name.startswith((".", "__"))]
        here = [path for path in shown if package.is_package(path)]
        packages += here
        shards += [path for path in shown if path.name.endswith(code_contests.SUFFIXES)]
        folders[:] = [path.name for path in shown if path.is_dir() and path not in here]
    return sorted(packages or shards)
