"""The run folder: `run.json`, and a record and a result for each case."""

import importlib.metadata
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import Struct, structs

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError, require_utf8
from redraft_core.base.files import (
    FORMAT,
    differences,
    read_derived,
    read_json,
    refuse_changes,
)
from redraft_core.base.provenance import describe_machine, own_commit
from redraft_core.loop.task import Task
from redraft_core.models.identity import Facts
from redraft_core.models.origin import Origin, origin_conflicts
from redraft_core.settings.traits import defining
from redraft_core.store.events import ROUNDS_SPENT
from redraft_core.store.outcomes import Calibration, Verdict
from redraft_core.store.spent import Spent

MANIFEST = "run.json"
RESULT = "result.json"
REGRADED = "regraded.json"
"""A case's result under a regrade that is not complete."""
RECIPE = "recipe.json"
_MAY_GROW = frozenset({"rounds", "seeds", "n", "tasks", "shuffle"})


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

    def __post_init__(self) -> None:
        for name in (self.track, self.id):
            require_utf8(name)
            if name in ("", ".", "..") or {"/", os.sep, "\0"} & set(name) or len(name) > 255:
                raise UsageError(f"A task or track is named {name[:80]!r}, which no folder can be.")

    @classmethod
    def of(cls, track: str, task: Task, prompts: str) -> Self:
        shared = (name for name in cls.__struct_fields__ if name != "track")
        facts: dict[str, Any] = {name: getattr(task, name) for name in shared}
        facts.update(track=track, prompts=prompts)
        return cls(**facts)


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


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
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

    @property
    def budget(self) -> int:
        return int(self.settings["rounds"][-1])

    @property
    def own_budgets(self) -> Sequence[int]:
        """Those that have cases of their own."""
        if self.settings["independent_budgets"]:
            return reported_budgets(self.settings["rounds"])
        return [self.budget]


class RoundResult(Struct, frozen=True):
    rank: float | None
    grade: Verdict | None
    """None if the round gave no valid candidate."""
    selected: int | None
    """The round whose candidate counts at this budget."""


class Result(Struct, frozen=True, kw_only=True):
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
    """In each round that was begun."""
    judging: Spent
    start: Verdict | None = None
    """The grade of the starting code, if the task has any."""

    def __post_init__(self) -> None:
        if any(
            r.selected is not None and not 0 < r.selected <= n for n, r in enumerate(self.rounds, 1)
        ):
            raise ValueError("a round selects one that has not been played")

    def is_lost(self, budget: int) -> bool:
        """A failure costs only the budgets whose rounds were not all played and graded."""
        return self.status == "failed" and budget > max(self.settled_budget, len(self.rounds))

    def selected_grade(self, budget: int) -> Verdict | None:
        known = self.rounds[:budget]
        if self.is_lost(budget) or not known or known[-1].selected is None:
            return None
        return self.rounds[known[-1].selected - 1].grade

    def score(self, budget: int) -> float:
        grade = self.selected_grade(budget)
        return grade.score if grade else 0.0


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
    return read_json(folder / MANIFEST, Manifest)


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
            raise UsageError(f"{path} is not a run: no {MANIFEST} is in it or two levels below.")
        runs += found
    return list({run.resolve(): run for run in runs}.values())


def cases(folder: Path, manifest: Manifest) -> Iterator[Case]:
    settings = manifest.settings
    for task, seed, budget in product(
        manifest.tasks, range(settings["seeds"]), manifest.own_budgets
    ):
        name = f"seed-{seed}" + f"-rounds-{budget}" * settings["independent_budgets"]
        place = folder.joinpath("cases", task.track, task.id, name)
        yield Case(task, seed, place, manifest.grading, budget)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def plan_manifest(
    folder: Path,
    settings: dict[str, Any],
    tasks: list[TaskEntry],
    origin: Origin | None,
    derived: bool = False,
) -> Manifest:
    """The manifest of a new run, or of the run in `folder` carried on under `settings`."""
    new = Manifest(
        started=now(),
        location=None,
        version=importlib.metadata.version("redraft"),
        commit=own_commit(),
        machine=describe_machine(),
        origin=origin or Origin(),
        settings=settings,
        earlier_budgets=[],
        changes=[],
        tasks=tasks,
    )
    if not (folder / MANIFEST).exists():
        return new
    run = read_manifest(folder)
    new.origin = origin or run.origin
    if derived:
        wanted = {(task.track, task.id) for task in tasks}
        run.tasks = [task for task in run.tasks if (task.track, task.id) in wanted]
    conflicts = _conflicts(run, new) + origin_conflicts(run.origin, new.origin)
    refuse_changes(folder, conflicts, note=_on_corrected_prompts(run, new))
    if new.budget > run.budget and not settings["independent_budgets"]:
        run.earlier_budgets.append(run.budget)
    sources = {(task.track, task.id): task.source for task in tasks}
    moved = [task.id for task in run.tasks if task.source != sources[task.track, task.id]]
    changed = [
        f"the source of {counted(len(moved), 'task')} changed, such as {n}" for n in moved[:1]
    ]
    if changed := changed + differences(_changeable(run), _changeable(new)):
        run.changes.append(Change(now(), changed))
    run.settings, run.tasks, run.version, run.commit = settings, tasks, new.version, new.commit
    run.origin = new.origin
    return run


def move_to(run: Manifest, machine: dict[str, Any], is_new: bool) -> None:
    if not is_new and (changed := differences({"machine": run.machine}, {"machine": machine})):
        run.changes.append(Change(now(), changed))
    run.machine = machine


def _changeable(run: Manifest) -> dict[str, Any]:
    code = {"version": run.version, "commit": run.commit}
    serving = structs.asdict(run.origin.serving) if run.origin.serving else {}
    facts = {"tasks": len(run.tasks), "serve": serving}
    return run.settings | facts | code


def prompted_otherwise(one: Manifest, other: Manifest) -> list[TaskEntry]:
    """The tasks that both runs have, under different prompts."""
    theirs = {(task.track, task.id): task.prompts for task in other.tasks}
    return [t for t in one.tasks if theirs.get((t.track, t.id), t.prompts) != t.prompts]


def _on_corrected_prompts(old: Manifest, new: Manifest) -> str:
    is_of_first_release = "wording" not in old.settings
    if not (is_of_first_release and (changed := prompted_otherwise(old, new))):
        return ""
    said = "Redraft has corrected its prompts since this run, and CHANGELOG.md says what to do."
    if any(task.family == "table" for task in changed):
        said += (
            " For tables, --wording short (in a recipe, rollouts.wording and eval.wording) keeps "
            "the earlier prompts and resumes."
        )
    return said


def _conflicts(old: Manifest, new: Manifest) -> list[str]:
    free = _MAY_GROW | {"wording"}  # That one matters only where it changes a task's prompts.
    if any(task.family == "harness" for task in old.tasks):  # No agent there sees the sandbox.
        free |= {"backend"}
    found = differences(defining(old.settings, free), defining(new.settings, free))
    if new.budget < old.budget:
        found.append(f"rounds was {old.budget} and can only grow (reports show smaller budgets)")
    elif old.settings["independent_budgets"] and not {*old.own_budgets} <= {*new.own_budgets}:
        found.append(
            f"rounds was {list(old.own_budgets)}, and independent budgets can only be added"
        )
    if new.settings["seeds"] < old.settings["seeds"]:
        found.append(f"seeds was {old.settings['seeds']} and can only grow")
    current = {(task.track, task.id): task for task in new.tasks}
    for task in old.tasks:
        match, name = current.get((task.track, task.id)), f"task {task.track}/{task.id}"
        if match is None:
            found.append(f"{name} is no longer included")
        elif match.checksum != task.checksum:
            found.append(f"the data of {name} changed")
        elif match.image != task.image:
            found.append(f"the image of {name} was {task.image}, now {match.image}")
        elif match.prompts != task.prompts:
            found.append(f"the prompts, tools or corpus of {name} changed")
    return found


def reported_budgets(rounds: Sequence[int]) -> Sequence[int]:
    """Those listed, or all up to a lone one."""
    return rounds if len(rounds) > 1 else range(1, rounds[0] + 1)
