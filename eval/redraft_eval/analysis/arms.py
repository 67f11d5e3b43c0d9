"""Finds runs, and reads each as one arm of a comparison."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec import structs

from redraft_core.base.files import differences
from redraft_core.chat.roles import AGENT
from redraft_core.costs.prices import RunPrices
from redraft_core.models.identity import OF_A_CHECKPOINT, changes
from redraft_core.settings.traits import Trait, defining_values, fields_with
from redraft_core.store.events import ROUNDS_SPENT
from redraft_core.store.outcomes import JUDGE_ERROR, Verdict
from redraft_core.store.run import (
    Case,
    Change,
    Manifest,
    Result,
    TaskEntry,
    cases,
    prompted_otherwise,
    read_manifest,
    reported_budgets,
)
from redraft_core.store.spent import Spent, total
from redraft_eval.analysis.repricing import NewPrices
from redraft_tasks.planning import unread_settings
from redraft_tasks.settings import RunSettings

_VARY = fields_with(RunSettings, Trait.VARIES_BY_ARM)
Scores = dict[TaskEntry, float]


@dataclass(eq=False)
class Arm:
    """One experiment's cases on a track. Unless a name says otherwise, at its largest budget."""

    folder: Path
    manifest: Manifest
    track: str
    every_case: dict[Case, Result | None]
    settings: RunSettings
    run_prices: RunPrices
    shards: tuple["Arm", ...] = ()
    """The runs that it pools, if they are several."""
    _scores: dict[tuple[int, float | None], Scores] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.model, self.control = str(self.settings.model), self.settings.control
        self.name = self.label = ", ".join(filter(None, [self.model, self.control]))
        self._largest = max(self.manifest.own_budgets, key=self._progress)
        self.planned = [case for case in self.every_case if case.budget == self._largest]
        self.stored = self.stored_at(self._largest)
        self.results = [result for _, result in self.stored]
        self.by_task = _by_task(self.stored)
        # Until an extension has reached every case, the earlier budget is the whole result.
        reached = [result.budget for result in self.results if result.ending == ROUNDS_SPENT]
        self.budget = min(reached, default=self._largest)
        smaller = [n for n in reported_budgets(self.settings.rounds) if n < self.budget]
        self.budgets = [*smaller, self.budget]

    def stored_at(self, budget: int) -> list[tuple[Case, Result]]:
        """The budget's own cases if it has any, or else those that it is read off."""
        own = budget if budget in self.manifest.own_budgets else self._largest
        return [(c, result) for c, result in self.every_case.items() if result and c.budget == own]

    def scores(self, budget: int, unknown: float | None = None) -> Scores:
        """Seeds are averaged first, because they are not independent tasks.

        With `unknown`, that is the score of each case that a failure kept from its true one.
        """

        def score(result: Result) -> float:
            if unknown is not None and is_unknown(result, budget):
                return unknown
            return result.score(budget)

        if (budget, unknown) not in self._scores:
            self._scores[budget, unknown] = {
                task: fmean(map(score, results))
                for task, results in _by_task(self.stored_at(budget)).items()
                if task.is_scored
            }
        return self._scores[budget, unknown]

    def finished(self) -> list[tuple[Case, Result]]:
        """The scored cases whose rounds no failure has cut short."""
        return [(c, r) for c, r in self.stored if c.task.is_scored and not r.is_lost(self.budget)]

    def tallies(self) -> Counter[str]:
        return sum((Counter(result.tallies) for result in self.results), Counter())

    def grades(self) -> list[Verdict]:
        """Of every valid candidate, selected or not."""
        return [ended.grade for result in self.results for ended in result.rounds if ended.grade]

    def controls(self, arms: Sequence["Arm"]) -> list[tuple["Arm", list[str]]]:
        """The controls under this model's name, each with what keeps it from being compared."""
        return [
            (other, self._mismatches(other))
            for other in arms
            if (other.track, other.model) == (self.track, self.model)
            if other.control and not self.control
        ]

    def is_shard_beside(self, other: "Arm") -> bool:
        """The two differ only in their tasks, and have none in common."""
        ours, theirs = ({case.task for case in arm.planned} for arm in (self, other))
        # A family's prompts are known only where both have tasks of it.
        families = {task.family for task in ours} & {task.family for task in theirs}
        shared = _made_with(ours) & _made_with(theirs)
        return (
            self._identity() == other._identity()
            and not self.manifest.origin.is_learning  # Each step has other weights.
            and not changes(self.manifest.served, other.manifest.served)
            and not {task.id for task in ours} & {task.id for task in theirs}
            and families == {family for family, *_ in shared}
        )

    def _identity(self) -> dict[str, Any]:
        run, settings = self.manifest, self.manifest.settings
        home = run.location.working_folder if run.location else ""
        data = settings["data_path"] and os.path.normpath(Path(home, settings["data_path"]))
        own = {key: settings[key] for key in ("control", "seeds", "rounds")}
        facts = {"budget": run.budget, "track": self.track, "name": self.model, "data": data}
        return self._experiment() | own | facts

    def _progress(self, budget: int) -> tuple[bool, bool, int]:
        ended = [bool(result) for case, result in self.every_case.items() if case.budget == budget]
        return all(ended), any(ended), budget

    def _mismatches(self, control: "Arm") -> list[str]:
        found = differences(self._experiment(), control._experiment())
        found += changes(self.manifest.served, control.manifest.served)
        if prompted_otherwise(self.manifest, control.manifest):
            found.append("the prompts, tools or corpus differ")
        return found

    def _experiment(self) -> dict[str, Any]:
        settings = self.manifest.settings
        model = self.manifest.origin.weights or settings["base_url"]
        others = {"model": model, "budget": self.budget, "judge_prompt": self.manifest.grader}
        serving = self.manifest.origin.serving
        return _compared(self.manifest, _VARY) | others | {"serve": serving and serving.defining()}


def read_arms(runs: Sequence[Path], prices: NewPrices | None = None) -> list[Arm]:
    arms, prices = [], prices or NewPrices()
    manifests = [read_manifest(folder) for folder in runs]
    prices.check_roles(manifests)
    for folder, manifest in zip(runs, manifests, strict=True):
        planned = list(cases(folder, manifest))
        settings = prices.over(manifest)
        priced = settings, settings.run_prices(len(planned), manifest.origin.serving)
        by_track: dict[str, dict[Case, Result | None]] = defaultdict(dict)
        for case in planned:
            by_track[case.task.track][case] = case.stored_result()
        arms += [Arm(folder, manifest, track, own, *priced) for track, own in by_track.items()]
    arms = _pooled(arms)
    for arm in arms:
        namesakes = [other for other in arms if other.name == arm.name]
        repeats_a_track = len({other.track for other in namesakes}) < len(namesakes)
        agent = {AGENT: arm.manifest.served.get(AGENT, {})}
        is_unlike = any(
            other.manifest.origin.weights != arm.manifest.origin.weights
            or changes(agent, other.manifest.served)
            for other in namesakes
        )
        if repeats_a_track or is_unlike:
            arm.label = f"{arm.name} ({arm.folder})"
    return arms


def _pooled(arms: Sequence[Arm]) -> list[Arm]:
    groups: list[list[Arm]] = []
    for arm in arms:
        fitting = [group for group in groups if all(map(arm.is_shard_beside, group))]
        if fitting:
            fitting[0].append(arm)
        else:
            groups.append([arm])
    return [_pool(group) if group[1:] else group[0] for group in groups]


def _pool(shards: Sequence[Arm]) -> Arm:
    shards = sorted(shards, key=lambda shard: shard.settings.start_index)
    first, runs = shards[0], [shard.manifest for shard in shards]

    def setting(run: Manifest) -> dict[str, Any]:
        return {"commit": run.commit, "version": run.version, "machine": run.machine}

    moves = [Change(run.started, differences(setting(runs[0]), setting(run))) for run in runs]
    manifest = structs.replace(
        runs[0],
        tasks=[task for run in runs for task in run.tasks],
        changes=[change for run in runs for change in run.changes] + moves,
        earlier_budgets=sorted({budget for run in runs for budget in run.earlier_budgets}),
        grading=max(run.grading for run in runs),
        pending=next((run.pending for run in runs if run.pending), None),
    )
    every_case = {case: result for shard in shards for case, result in shard.every_case.items()}
    return Arm(
        first.folder,
        manifest,
        first.track,
        every_case,
        first.settings,
        first.run_prices,
        tuple(shards),
    )


def _compared(run: Manifest, free: Set[str]) -> dict[str, Any]:
    unread = unread_settings((task.family for task in run.tasks), run.settings)
    return defining_values(RunSettings, run.settings, free | unread)


def _made_with(tasks: Iterable[TaskEntry]) -> set[tuple[str, str, str | None, str | None]]:
    return {(task.family, task.prompts, task.revision, task.image) for task in tasks}


def is_unknown(result: Result, budget: int) -> bool:
    """The case failed, or its grader broke."""
    grade = result.selected_grade(budget)
    return grade.status == JUDGE_ERROR if grade else result.is_lost(budget)


def spent_by(results: Iterable[Result], rounds: int) -> Spent:
    return total(each for result in results for each in result.spent[:rounds])


def _by_task(stored: Sequence[tuple[Case, Result]]) -> dict[TaskEntry, list[Result]]:
    grouped = defaultdict(list)
    for case, result in stored:
        grouped[case.task].append(result)
    return dict(grouped)


def unlike_conditions(one: Manifest, other: Manifest) -> list[str]:
    """What but the model sets two models' runs of a track apart."""
    servings = [run.origin.serving for run in (one, other)]
    free = _VARY - {"wording"} if prompted_otherwise(one, other) else _VARY

    def conditions(run: Manifest) -> dict[str, Any]:
        settings = _compared(run, free)
        name = settings.pop("model")
        for role, own in settings["roles"].items():
            if run.settings["roles"][role].get("checkpoint"):
                own |= {key: run.served.get(role, {}).get(key) for key in OF_A_CHECKPOINT}
            elif own["model"] == name:
                own["model"] = "the agent's"
        settings["judge_prompt"] = run.grader
        if serving := run.origin.serving:
            facts = serving.defining() | {"vllm_args": serving.vllm_args}
            settings["serve"] = {
                key: value
                for key, value in facts.items()
                if not all(each and key in each.models_own for each in servings)
            }
        return settings

    return differences(conditions(one), conditions(other))
