"""The run folder: `run.json`, and a record and a result for each case."""

import math
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, product
from pathlib import Path
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from redraft_core.base.errors import UsageError, require_utf8
from redraft_core.base.files import FORMAT, read_derived, read_json
from redraft_core.models.identity import Facts
from redraft_core.models.origin import Origin
from redraft_core.store.events import ROUNDS_SPENT
from redraft_core.store.outcomes import Calibration, Verdict
from redraft_core.store.spent import Spent, total

MANIFEST = "run.json"
RUN_FORMAT = 2
"""A run may hold trees, and settings that a reader of format 1 does not know."""
RESULT = "result.json"
REGRADED = "regraded.json"
"""A case's result under a regrade that is not complete."""
RECIPE = "recipe.json"
BEST = "best"
"""A case's selected candidate, with the suffix of its kind."""
OWN_AGENT = "redraft"


class TaskEntry(Struct, frozen=True):
    track: str
    id: str
    source: str
    checksum: str
    prompts: str
    family: str
    revision: str | None
    image: str | None
    leak: str | None
    is_scored: bool
    feedback_is_grade: bool = False
    calibration: Calibration | None = None
    credit: str = ""

    def __post_init__(self) -> None:
        for name in (self.track, self.id):
            require_utf8(name)
            if name in ("", ".", "..") or {"/", os.sep, "\0"} & set(name) or len(name) > 255:
                raise UsageError(f"A task or track is named {name[:80]!r}, which no folder can be.")


class Location(Struct, frozen=True):
    """How to find the tasks again."""

    track: str
    working_folder: str


class Change(Struct, frozen=True):
    at: str
    what: list[str]


class Regrade(Struct, frozen=True):
    """What a regrade will change in its run, once it is complete."""

    grading: int
    grader: str | None
    settings: dict[str, Any]
    judge: Facts
    checksums: dict[str, str]
    """Of the tasks, by id, since a reference answer may have been corrected."""


class Imported(Struct, frozen=True):
    """Where a run came from, if `redraft import` made it."""

    format: str
    agent: str
    notes: tuple[str, ...] = ()
    """What its logs lack, for reports and data cards."""
    host_folders: tuple[str, ...] = ()
    """The original run's folders that its messages name, which datasets replace."""
    scorers: dict[str, list[tuple[float, float, str | None]]] = {}
    """By TRACK/TASK, what the original run's other files showed of a scorer's faults."""

    @property
    def is_foreign(self) -> bool:
        return self.agent != OWN_AGENT


class Manifest(Struct, kw_only=True):
    format: int = RUN_FORMAT
    started: str
    version: str
    commit: str | None
    origin: Origin
    served: dict[str, Facts] = {}
    """By role, what its endpoint says of the model."""
    machine: dict[str, Any]
    settings: dict[str, Any]
    location: Location | None
    is_private: bool = False
    grader: str | None = None
    grading: int = 0
    """How often it was regraded. Results of an earlier grading do not count."""
    pending: Regrade | None = None
    earlier_budgets: list[int]
    changes: list[Change]
    tasks: list[TaskEntry]
    imported: Imported | None = None

    @property
    def budget(self) -> int:
        return int(self.settings["rounds"][-1])

    @property
    def own_budgets(self) -> Sequence[int]:
        """The budgets that have cases of their own."""
        if self.settings["independent_budgets"]:
            return reported_budgets(self.settings["rounds"])
        return [self.budget]


class RoundResult(Struct, frozen=True, omit_defaults=True):
    rank: float | None
    grade: Verdict | None
    """None if the round gave no valid candidate."""
    selected: int | None
    """The round whose candidate counts at this budget."""
    parent: int | None = None
    """In a tree, the round that it continues."""


class Result(Struct, frozen=True, kw_only=True, dict=True):
    format: int = FORMAT
    status: Literal["done", "failed"]
    ending: str
    budget: int
    settled_budget: int
    """The largest budget at which the case was done. A failed extension leaves it standing."""
    rounds: list[RoundResult]
    replies_cut_off: int
    replies_malformed: int
    tallies: dict[str, int]
    grading: int
    seconds: float
    spent: list[Spent]
    """What each round used, including one that was begun and not ended."""
    judging: Spent
    start: Verdict | None = None
    """The grade of the starting code, if the task has any."""
    held_out: Verdict | UnsetType = UNSET
    """Of an imported case, its own harness's last grade, on inputs that the agent never saw."""

    def __post_init__(self) -> None:
        for number, played in enumerate(self.rounds, 1):
            if played.selected is not None and not 0 < played.selected <= number:
                raise ValueError("a round selects one that has not been played")
            if played.parent is not None and not 0 < played.parent < number:
                raise ValueError("a round continues one that has not been played")

    def is_lost(self, budget: int) -> bool:
        """A failure costs only the budgets whose rounds were not all played and graded."""
        return self.status == "failed" and budget > max(self.settled_budget, len(self.rounds))

    def selected_grade(self, budget: int) -> Verdict | None:
        known = 0 if self.is_lost(budget) else min(budget, len(self.rounds))
        selected = self.rounds[known - 1].selected if known else None
        return self.rounds[selected - 1].grade if selected else None

    def score(self, budget: int) -> float:
        grade = self.selected_grade(budget)
        return grade.score if grade else 0.0

    def best_score(self, budget: int) -> float:
        """If the grade had selected in place of the feedback."""
        best = self._best_scores[0 if self.is_lost(budget) else min(budget, len(self.rounds))]
        return 0 if best == -math.inf else best

    def spent_by(self, budget: int) -> Spent:
        return self._totals[min(budget, len(self.spent))]

    # A report reads these at every budget.
    @cached_property
    def _best_scores(self) -> list[float]:
        scores = (each.grade.score if each.grade else -math.inf for each in self.rounds)
        return list(accumulate(scores, max, initial=-math.inf))

    @cached_property
    def _totals(self) -> list[Spent]:
        return list(accumulate(self.spent, lambda *both: total(both), initial=Spent()))


class Case(Struct, frozen=True):
    task: TaskEntry
    seed: int
    folder: Path
    grading: int
    budget: int

    def refuse_links(self) -> None:
        """A run from elsewhere must not have us write outside it."""
        for place in (self.folder, *self.folder.parents[:3]):
            if place.is_symlink():
                raise UsageError(f"{place} is a link. Link the run's whole folder instead.")

    def regraded_result(self) -> Result | None:
        result = _read_result(self.folder / REGRADED)
        return result if result and result.grading == self.grading else None

    def latest_result(self) -> Result | None:
        if not self.folder.exists():  # As for every case of a new run, several times over.
            return None
        return self.regraded_result() or _read_result(self.folder / RESULT)

    def stored_result(self) -> Result | None:
        """The result, unless the run has been regraded since."""
        result = self.latest_result()
        return result if result and result.grading == self.grading else None

    def result(self) -> Result | None:
        """The result, unless the case has yet to be run or extended to its budget."""
        result = self.stored_result()
        if result and result.ending == ROUNDS_SPENT and result.budget < self.budget:
            return None
        return result


def _read_result(path: Path) -> Result | None:
    return read_derived(path, Result, "The command that made this run rebuilds it from the record.")


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} is not a run: it has no {MANIFEST}.")
    return read_json(folder / MANIFEST, Manifest, RUN_FORMAT)


def find_runs(paths: Sequence[Path], stage: str = "eval") -> list[Path]:
    """Each path is a run, a recipe's output with the runs of `stage`, or a folder of runs."""
    runs: list[Path] = []
    for path in paths:
        if (path / MANIFEST).is_file():
            runs.append(path)
            continue
        is_recipe = (path / RECIPE).is_file() and (path / stage).is_dir()
        home = path / stage if is_recipe else path
        levels = ("", "[!.]*/", "[!.]*/[!.]*/")  # By teacher, then by track.
        found = sorted(file.parent for level in levels for file in home.glob(level + MANIFEST))
        if not found:
            raise UsageError(
                f"{path} is not a run: no {MANIFEST} is in it or two levels below. Give the folder "
                "that a command such as `redraft eval` wrote its results to."
            )
        runs += found
    return list({run.resolve(): run for run in runs}.values())


def cases(folder: Path, manifest: Manifest) -> Iterator[Case]:
    """An imported run has only those that were found, which may be more for one task."""
    seeds = range(manifest.settings["seeds"])
    for task, seed, budget in product(manifest.tasks, seeds, manifest.own_budgets):
        place = case_folder(folder, manifest, task, seed, budget)
        if not manifest.imported or place.exists():
            yield Case(task, seed, place, manifest.grading, budget)


def case_folder(folder: Path, manifest: Manifest, task: TaskEntry, seed: int, budget: int) -> Path:
    is_split = manifest.settings["independent_budgets"]
    name = f"seed-{seed}-rounds-{budget}" if is_split else f"seed-{seed}"
    return folder.joinpath("cases", task.track, task.id, name)


def refuse_imported(folder: Path, manifest: Manifest) -> None:
    if manifest.imported:
        raise UsageError(
            f"{folder} was imported, so it cannot be resumed, extended or regraded. `redraft "
            "report`, `export` and `synth dataset` take it. Give new work another --save-path."
        )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def prompted_otherwise(one: Manifest, other: Manifest) -> list[TaskEntry]:
    """The tasks that both runs have, under different prompts."""
    theirs = {(task.track, task.id): task.prompts for task in other.tasks}
    return [t for t in one.tasks if theirs.get((t.track, t.id), t.prompts) != t.prompts]


def reported_budgets(rounds: Sequence[int]) -> Sequence[int]:
    """The budgets that are listed. A single budget stands for all budgets up to it."""
    return rounds if len(rounds) > 1 else range(1, rounds[0] + 1)
