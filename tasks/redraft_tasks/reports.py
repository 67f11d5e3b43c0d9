"""What a family reads of a stored run, and what it adds to the report on that run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import comb
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.base.intervals import Interval, difference_interval, mean_interval
from redraft_core.chat.roles import AGENT
from redraft_core.models.identity import WEIGHTS
from redraft_core.store.events import ROUNDS_SPENT
from redraft_core.store.outcomes import JUDGE_ERROR
from redraft_core.store.run import Case, Manifest, Result, TaskEntry, reported_budgets

Scores = dict[TaskEntry, float]


@dataclass(eq=False)
class RunView:
    """A run on one track. Apart from `every_case`, it holds the cases of the largest budget."""

    folder: Path
    manifest: Manifest
    track: str
    every_case: dict[Case, Result | None]
    settings: Any
    """The run's `RunSettings`, of which a family reads only its own groups."""

    def __post_init__(self) -> None:
        self.model, self.control = str(self.settings.model), self.settings.control
        self.strategy, self.width = str(self.settings.strategy), self.settings.width
        self.is_tree = self.strategy not in ("chain", "reflexion")
        self.way = self.settings.strategy_label or self.strategy
        self.label = self.named(self.strategy != "chain")
        self.largest_budget = max(self.manifest.own_budgets, key=self._progress)
        self._scores: dict[tuple[int, float | None], Scores] = {}
        self.tasks = list(dict.fromkeys(case.task for case in self.every_case))
        self.stored = self.stored_at(self.largest_budget)
        self.results = [result for _, result in self.stored]
        self.by_task = group_by_task(self.stored)
        self.failed = sum(result.status == "failed" for result in self.results)
        self.tallies = sum((Counter(result.tallies) for result in self.results), Counter[str]())
        # The grades of all valid candidates, selected or not.
        self.grades = [each.grade for r in self.results for each in r.rounds if each.grade]
        # Until an extension has reached every case, the earlier budget is the whole result.
        reached = [result.budget for result in self.results if result.ending == ROUNDS_SPENT]
        self.budget = min(reached, default=self.largest_budget)
        smaller = [n for n in reported_budgets(self.settings.rounds) if n < self.budget]
        self.budgets = [*smaller, self.budget]

    def named(self, with_strategy: bool) -> str:
        model = self.model + " (imported)" * bool(self.manifest.imported)
        return ", ".join(filter(None, [model, self.way * with_strategy, self.control]))

    @property
    def is_foreign(self) -> bool:
        """Another program's agent made it, so Redraft's settings say nothing of it."""
        return bool(self.manifest.imported and self.manifest.imported.is_foreign)

    @property
    def starred_label(self) -> str:
        return f"{self.label}*" if self.manifest.origin.stand_in else self.label

    @property
    def hours(self) -> float | None:
        """The mean time of a case, on its own clock."""
        return fmean(result.seconds for result in self.results) / 3600 if self.results else None

    def stored_at(self, budget: int) -> list[tuple[Case, Result]]:
        """The cases run at this budget, or else the longest, whose first rounds stand for it."""
        own = budget if budget in self.manifest.own_budgets else self.largest_budget
        return [(c, result) for c, result in self.every_case.items() if result and c.budget == own]

    def scores(self, budget: int, unknown: float | None = None) -> Scores:
        """By task. Seeds are averaged first, because they are not independent tasks.

        If `unknown` is given, it is the score of each case whose true one a failure hides.
        """

        def score(result: Result) -> float:
            if unknown is not None and is_unknown(result, budget):
                return unknown
            return result.score(budget)

        if (budget, unknown) not in self._scores:
            self._scores[budget, unknown] = {
                task: fmean(map(score, results))
                for task, results in group_by_task(self.stored_at(budget)).items()
                if task.is_scored
            }
        return self._scores[budget, unknown]

    def best_scores(self, budget: int) -> Scores:
        """As `scores`, if the grade had selected in place of the feedback."""
        return {
            task: fmean(result.best_score(budget) for result in results)
            for task, results in group_by_task(self.stored_at(budget)).items()
            if task.is_scored
        }

    def finished(self) -> list[tuple[Case, Result]]:
        """The scored cases whose rounds no failure has cut short."""
        return [(c, r) for c, r in self.stored if c.task.is_scored and not r.is_lost(self.budget)]

    def _progress(self, budget: int) -> tuple[bool, bool, int]:
        ended = [bool(result) for case, result in self.every_case.items() if case.budget == budget]
        return all(ended), any(ended), budget


def is_checkpoint(run: Manifest, role: str) -> bool:
    return bool(run.settings["roles"].get(role, {}).get("checkpoint"))


def agent_plays(run: Manifest, role: str) -> bool:
    """Whether the agent's model also has this role. A checkpoint is known by its weights."""
    if not is_checkpoint(run, role):
        return bool(run.settings["roles"].get(role, {}).get("model") == run.settings["model"])
    weights = run.origin.weights or run.served.get(AGENT, {}).get(WEIGHTS)
    return bool(weights) and weights == run.served.get(role, {}).get(WEIGHTS)


def is_unknown(result: Result, budget: int) -> bool:
    """Whether the case failed, or its grader broke."""
    grade = result.selected_grade(budget)
    return grade.status == JUDGE_ERROR if grade else result.is_lost(budget)


def group_by_task(stored: Iterable[tuple[Case, Result]]) -> dict[TaskEntry, list[Result]]:
    grouped = defaultdict(list)
    for case, result in stored:
        grouped[case.task].append(result)
    return dict(grouped)


def mean_score(scores: Scores) -> tuple[float, Interval]:
    values = list(scores.values())
    return fmean(values), mean_interval(values, [task.source for task in scores])


def mean_difference(gaps: Scores, together: int = 1) -> tuple[float, Interval]:
    values = list(gaps.values())
    return fmean(values), difference_interval(values, [task.source for task in gaps], together)


class Rate(Struct):
    """Success in points, as a mean over the tasks that have such episodes."""

    success: float
    interval: Interval
    episodes: int
    tasks: int
    failed: int
    """The episodes that failed. They count as 0."""

    @classmethod
    def of(cls, success: float, interval: Interval, by_task: Collection[list[Result]]) -> Self:
        failed = sum(result.status == "failed" for own in by_task for result in own)
        return cls(success, interval, sum(map(len, by_task)), len(by_task), failed)


class RateTable(Struct):
    title: str
    unit: str
    """The heading of the column that counts episodes."""
    rows: dict[str, Rate]
    notes: Sequence[str] = ()
    csv_only: Collection[str] = ()
    """The rows that would make the printed table too long."""


@dataclass(kw_only=True)
class FamilyReport:
    """What a family and a track add to a report. The defaults add nothing."""

    figures: dict[str, Any] = field(default_factory=dict)
    """Further keys of the result in `report --json`."""
    headlines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    """The settings and hardware that the scores depend on, for the section on provenance."""
    answers: list[str] = field(default_factory=list)
    """Printed in full, for the tasks that have no score."""
    rates: RateTable | None = None
    track_name: str | None = None
    """The name to show if it is not the track's, as for a subset of a benchmark."""
    has_curve: bool = True
    """Without a curve over rounds, `overall` is the score and `rates` the main table."""
    knows_budget: bool = True
    """Whether the agent is told how many rounds it has."""
    overall: Rate | None = None
    runs_code: bool = True
    """Whether the agent could reach the answers if there were no sandbox."""
    grader_warning: str | None = None
    """Replaces the usual warning that a grader broke."""
    range_length: int | None = None
    """The --n that selects the run's tasks, if that is not their number."""
    difference: Callable[[Scores], tuple[float, Interval]] = mean_difference
    """Averages the differences between two runs on each task, with an interval."""
    is_unweighted_subset: bool = False
    """The score is a plain mean, which is not compared with the benchmark's weighted one."""
    why_unofficial: str | None = "not run by its harness"
    """In a few words, why `overall` is not a harness's official figure. None if it is."""
    clean_track: str | None = None
    """The track to compare with, which has the same tasks without noise."""
    topics: Mapping[str, str] = field(default_factory=dict)
    """Headings for what differs between two runs, each with a pattern for its settings."""
    prompt_change: tuple[str, str] | None = None
    """The heading and words for a change of the prompts, in place of the usual ones."""


def has_passed(result: Result) -> bool:
    return result.score(result.budget) == 100


def pass_k_scores(run: RunView) -> dict[int, Scores]:
    """By k, the chance that k tries of a task all pass, up to the k that every task has had."""
    tries = {task: own for task, own in run.by_task.items() if task.is_scored}
    passes = {task: sum(map(has_passed, own)) for task, own in tries.items()}
    return {
        k: {task: 100 * comb(passes[task], k) / comb(len(own), k) for task, own in tries.items()}
        for k in range(1, min(map(len, tries.values())) + 1)
    }


def describe_size(run: RunView, whole: int | None = None) -> list[str]:
    tasks = f"{len(run.tasks)} of {whole}" if whole else counted(len(run.tasks), "task")
    return [tasks, counted(run.settings.seeds, "seed"), counted(run.budget, "round")]


def describe_coding_run(run: RunView, whole: int | None = None) -> list[str]:
    limit = f"{run.settings.hours:g} h a task" if run.settings.hours else "no time limit"
    skills = "with skills" if run.settings.skills else "no skills"
    return [*describe_size(run, whole), limit, skills]


def coding_conditions(run: RunView) -> list[str]:
    settings, machine = run.settings, run.manifest.machine
    gpus = {name for index, name in enumerate(machine["gpus"]) if index in settings.gpu_ids}
    memory = min(settings.memory_gib, machine["usable_memory_gib"])
    compactions, hints = run.tallies["compactions"], run.tallies["plateau_hints"]
    return [
        f"{run.hours:.2f} h a case, of {settings.hours or 'unlimited'}",
        f"{min(settings.cpus, machine['cores'])} of {counted(machine['cores'], 'core')} "
        f"({machine['processor']}), {memory:g} GiB, "
        f"{' or '.join(sorted(gpus)) or 'no GPU'}, {settings.backend}",
        f"{counted(compactions, 'compaction')}, {counted(hints, 'plateau hint')}",
        f"data revision {run.tasks[0].revision or 'unknown'}",
    ]
