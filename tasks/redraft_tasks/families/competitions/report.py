"""Medal rates, as MLE-bench reports them."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, stdev

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.store.outcomes import Verdict
from redraft_core.store.run import TaskEntry
from redraft_graders.mle import MEDALS
from redraft_tasks.reports import FamilyReport, RunView, coding_conditions

OFFICIAL_SEEDS = 3
_UNCHECKED = "the validation score that the agent states selects its submission, and is unchecked"


class Medals(Struct):
    """Percentages of the competitions, as a mean over complete seeds."""

    competitions: int
    seeds: int
    any_medal: float | None = None
    standard_error: float | None = None
    without_leaks: float | None = None
    rates: dict[str, float] = {}


def report(run: RunView) -> FamilyReport:
    own = FamilyReport(warnings=[_UNCHECKED])
    if not run.results:
        return own
    own.figures["medals"] = medals = _medals(run)
    own.conditions = coding_conditions(run)
    if medals.seeds < OFFICIAL_SEEDS or run.failed:
        own.warnings.append(f"an official figure needs {OFFICIAL_SEEDS} complete seeds")
    if medals.seeds:
        rates = ", ".join(f"{name} {rate:.1f}%" for name, rate in medals.rates.items())
        error = "" if medals.standard_error is None else f" ± {medals.standard_error:.2f}"
        size = f"{counted(medals.seeds, 'seed')} of {counted(medals.competitions, 'competition')}"
        own.headlines.append(
            f"{run.starred_label}: any medal {medals.any_medal:.2f}%{error} over {size} ({rates})."
        )
    if (rate := medals.without_leaks) is not None:
        own.headlines.append(f"{run.starred_label}: {rate:.2f}% without those with known leaks.")
    return own


def _medals(run: RunView) -> Medals:
    tasks = set(run.tasks)
    by_seed: dict[int, dict[TaskEntry, Verdict | None]] = defaultdict(dict)
    for case, result in run.stored:
        by_seed[case.seed][case.task] = result.selected_grade(run.budget)
    seeds = [seed for seed in by_seed.values() if len(seed) == len(tasks)]
    if not seeds:
        return Medals(len(tasks), 0)

    def rates(holds: Callable[[Verdict], object], among: set[TaskEntry] = tasks) -> list[float]:
        """For each seed, the percentage of the tasks whose grade passes the test."""
        return [100 * fmean(bool((g := seed[t]) and holds(g)) for t in among) for seed in seeds]

    def mean_with(key: str, value: object) -> float:
        return fmean(rates(lambda grade: grade.details[key] == value))

    any_medal, sound = rates(lambda grade: grade.score), {task for task in tasks if not task.leak}
    return Medals(
        competitions=len(tasks),
        seeds=len(seeds),
        any_medal=fmean(any_medal),
        standard_error=stdev(any_medal) / math.sqrt(len(seeds)) if len(seeds) > 1 else None,
        without_leaks=fmean(rates(lambda g: g.score, sound)) if set() < sound < tasks else None,
        rates={
            **{medal: mean_with("medal", medal) for medal in MEDALS},
            "above_median": mean_with("above_median", True),
            "valid": fmean(rates(lambda grade: True)),
        },
    )
