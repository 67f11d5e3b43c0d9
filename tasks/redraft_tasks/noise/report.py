"""Success among the episodes that met each kind of noise."""

from collections.abc import Iterable
from statistics import fmean

from redraft_core.base.console import counted
from redraft_core.store.run import Case, Result
from redraft_tasks.noise.faults import FAULT_PREFIX, FAULTS, USER_PREFIX
from redraft_tasks.reports import Rate, RunView, group_by_task, mean_score

TOPIC = "(noise|faults|noise_seed|user_noise|conditions) "
"""How a difference in the settings of noise begins."""
RECOVERY = (
    "Recovery: success among the episodes that met a fault, which are the longer ones. "
    "An episode counts under each family that it met."
)


def success_rate(budget: int, episodes: Iterable[tuple[Case, Result]]) -> Rate:
    by_task = group_by_task(episodes)
    scores = {task: fmean(r.score(budget) for r in own) for task, own in by_task.items()}
    return Rate.of(*mean_score(scores), by_task.values())


def recovery_rate(run: RunView) -> Rate | None:
    faulty = [(c, r) for c, r in run.stored if any(k.startswith(FAULT_PREFIX) for k in r.tallies)]
    return success_rate(run.budget, faulty) if faulty else None


def by_fault(run: RunView) -> dict[str, Rate]:
    return _by_tally(run, FAULT_PREFIX, FAULTS)


def by_user(run: RunView) -> dict[str, Rate]:
    return _by_tally(run, USER_PREFIX, sorted(run.settings.user_noise))


def fault_counts(run: RunView) -> dict[str, int]:
    faults = sum(run.tallies[FAULT_PREFIX + family] for family in FAULTS)
    return {"tool_calls": run.tallies["tool_calls"], "faults": faults}


def faults_in_words(run: RunView) -> str:
    calls, faults = fault_counts(run).values()
    met = f"{faults:,} of {counted(calls, 'call')} met one"
    return f"faults {','.join(run.settings.faults)} at {run.settings.noise:g} ({met})"


def _by_tally(run: RunView, prefix: str, names: Iterable[str]) -> dict[str, Rate]:
    met = {n: [(c, r) for c, r in run.stored if prefix + n in r.tallies] for n in names}
    return {name: success_rate(run.budget, episodes) for name, episodes in met.items() if episodes}
