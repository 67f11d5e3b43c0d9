"""Finds runs, and reads each as one arm of a comparison."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from redraft_core.files import differences
from redraft_core.loop import ROUNDS_SPENT
from redraft_core.protocols import Verdict
from redraft_core.run import Case, Manifest, Result, TaskEntry
from redraft_core.settings import defining

_FREE_TO_DIFFER = {"control", "n", "start_index", "tasks", "seeds", "rounds", "shuffle"}


@dataclass
class Arm:
    """One run's cases on one track."""

    folder: Path
    manifest: Manifest
    track: str
    planned: list[Case]

    def __post_init__(self) -> None:
        self.model: str = self.manifest.settings["model"]
        self.control: str | None = self.manifest.settings["control"]
        self.name = ", ".join(filter(None, [self.model, self.control]))
        self.by_task: dict[TaskEntry, list[Result]] = defaultdict(list)
        self.stored = stored = [
            (case, result) for case in self.planned if (result := case.stored_result())
        ]
        # Until an extension has reached every case, the earlier budget is the whole result.
        reached = [result.budget for _, result in stored if result.ending == ROUNDS_SPENT]
        self.budget = min(reached, default=self.manifest.budget)
        for case, result in stored:
            self.by_task[case.task].append(result)
        self.results = [result for results in self.by_task.values() for result in results]

    def scores(self, budget: int) -> dict[TaskEntry, float]:
        """Seeds are averaged first, because they are not independent tasks."""
        scored = {task: results for task, results in self.by_task.items() if task.is_scored}
        return {task: fmean(r.score(budget) for r in each) for task, each in scored.items()}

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
