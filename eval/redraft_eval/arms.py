"""Finds runs, and reads each as one arm of a comparison."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field

from redraft_core.errors import UsageError
from redraft_core.files import differences
from redraft_core.loop import ROUNDS_SPENT
from redraft_core.prices import Tariff
from redraft_core.protocols import Verdict
from redraft_core.run import Case, Manifest, Result, TaskEntry, cases, read_manifest
from redraft_core.settings import (
    OtherPrices,
    RunSettings,
    TokenPrices,
    defining,
    reported_budgets,
)

_FREE_TO_DIFFER = {"control", "n", "start_index", "tasks", "seeds", "rounds", "shuffle"}


class NewPrices(OtherPrices, TokenPrices):
    roles: dict[str, TokenPrices] = Field(default_factory=dict)
    """Prices for other roles, such as --roles.judge.input-price."""

    def over(self, stored: Mapping[str, Any]) -> RunSettings:
        def repriced(endpoint: Mapping[str, Any], new: TokenPrices | None) -> dict[str, Any]:
            given = new.model_dump(include=set(TokenPrices.model_fields)) if new else {}
            if all(price is None for price in given.values()):
                return dict(endpoint)
            if None in (given["input_price"], given["output_price"]):
                raise UsageError("Give an input price and an output price together.")
            return {**endpoint, **given}

        roles = {role: repriced(own, self.roles.get(role)) for role, own in stored["roles"].items()}
        others = self.model_dump(include=set(OtherPrices.model_fields), exclude_none=True)
        return RunSettings.parse(repriced(stored, self) | others | {"roles": roles})


@dataclass(eq=False)
class Arm:
    """One run's cases on one track. Unless a name says otherwise, those of its largest budget."""

    folder: Path
    manifest: Manifest
    track: str
    every_case: dict[Case, Result | None]
    tariff: Tariff
    _scores: dict[int, dict[TaskEntry, float]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.settings = self.tariff.settings
        self.model, self.control = str(self.settings.model), self.settings.control
        self.name = self.label = ", ".join(filter(None, [self.model, self.control]))
        self.planned = [case for case in self.every_case if case.budget == self.manifest.budget]
        self.stored = self.stored_at(self.manifest.budget)
        self.results = [result for _, result in self.stored]
        self.by_task = _by_task(self.stored)
        # Until an extension has reached every case, the earlier budget is the whole result.
        reached = [result.budget for result in self.results if result.ending == ROUNDS_SPENT]
        self.budget = min(reached, default=self.manifest.budget)
        smaller = [n for n in reported_budgets(self.settings.rounds) if n < self.budget]
        self.budgets = [*smaller, self.budget]

    def stored_at(self, budget: int) -> list[tuple[Case, Result]]:
        """The budget's own cases if it has any, or else those that it is read off."""
        own = budget if budget in self.manifest.own_budgets else self.manifest.budget
        return [(c, result) for c, result in self.every_case.items() if result and c.budget == own]

    def scores(self, budget: int) -> dict[TaskEntry, float]:
        """Seeds are averaged first, because they are not independent tasks."""
        if budget not in self._scores:
            self._scores[budget] = {
                task: fmean(result.score(budget) for result in results)
                for task, results in _by_task(self.stored_at(budget)).items()
                if task.is_scored
            }
        return self._scores[budget]

    def finished(self) -> list[tuple[Case, Result]]:
        """The scored cases whose rounds no failure has cut short."""
        return [(c, r) for c, r in self.stored if c.task.is_scored and r.status == "done"]

    def tallies(self) -> Counter[str]:
        return sum((Counter(result.tallies) for result in self.results), Counter())

    def grades(self) -> list[Verdict]:
        """Of every valid candidate, selected or not."""
        return [ended.grade for result in self.results for ended in result.rounds if ended.grade]

    def controls(self, arms: Sequence["Arm"]) -> list[tuple["Arm", list[str]]]:
        """The controls under this model's name, each with what keeps it from being compared."""
        return [
            (other, differences(self._experiment(), other._experiment()))
            for other in arms
            if (other.track, other.model) == (self.track, self.model)
            if other.control and not self.control
        ]

    def _experiment(self) -> dict[str, Any]:
        settings = self.manifest.settings
        model = self.manifest.origin.weights or settings["base_url"]
        others = {"model": model, "budget": self.budget, "judge_prompt": self.manifest.grader}
        serving = self.manifest.origin.serving
        return (
            defining(settings, _FREE_TO_DIFFER) | others | {"serve": serving and serving.defining()}
        )


def read_arms(runs: Sequence[Path], prices: NewPrices | None = None) -> list[Arm]:
    arms = []
    for folder in runs:
        manifest = read_manifest(folder)
        settings = (prices or NewPrices()).over(manifest.settings)
        size = len(manifest.tasks) * settings.cases_per_task
        tariff = Tariff(settings, size, manifest.origin.serving)
        by_track: dict[str, dict[Case, Result | None]] = defaultdict(dict)
        for case in cases(folder, manifest):
            by_track[case.task.track][case] = case.stored_result()
        arms += [Arm(folder, manifest, track, own, tariff) for track, own in by_track.items()]
    names = Counter((arm.name, arm.track) for arm in arms)
    for arm in arms:
        if names[arm.name, arm.track] > 1:
            arm.label = f"{arm.name} ({arm.folder})"
    return arms


def _by_task(stored: Sequence[tuple[Case, Result]]) -> dict[TaskEntry, list[Result]]:
    grouped = defaultdict(list)
    for case, result in stored:
        grouped[case.task].append(result)
    return dict(grouped)


def unlike_conditions(one: Manifest, other: Manifest) -> list[str]:
    """What but the model sets two models' runs of a track apart."""
    servings = [run.origin.serving for run in (one, other)]

    def conditions(run: Manifest) -> dict[str, Any]:
        settings = defining(run.settings, _FREE_TO_DIFFER)
        name = settings.pop("model")
        for role in settings["roles"].values():
            role["model"] = "the agent's" if role["model"] == name else role["model"]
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
