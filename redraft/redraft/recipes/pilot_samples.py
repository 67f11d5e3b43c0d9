"""What a pilot's cases spent, and the estimates that follow for all cases."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from msgspec import Struct

from redraft_core.base.intervals import student_factor
from redraft_core.chat.replies import Usage
from redraft_core.store.record import replay
from redraft_core.store.run import Case, Manifest, cases
from redraft_core.store.spent import by_round, on_judging, total
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.family import Track
from redraft_tasks.settings import RunSettings

_WEB_COUNTERS = ("searches", "scholar_searches", "visits")


class Estimate(Struct, frozen=True):
    """With its 95% interval, whose upper end is None where one task says nothing of the spread."""

    value: float
    low: float
    high: float | None

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high and self.high * factor)


def sum_of(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """The intervals' ends are added, because estimates from the same tasks err together."""
    known = [each for each in estimates if each]
    highs = [each.high for each in known if each.high is not None]
    value, low = sum(each.value for each in known), sum(each.low for each in known)
    return Estimate(value, low, sum(highs) if len(highs) == len(known) else None) if known else None


@dataclass(frozen=True)
class CaseUsage:
    """What one case used."""

    usage: dict[str, Usage | None]
    """By role. None where an endpoint reported none."""
    web_requests: int
    seconds: float
    model_seconds: float
    context_size: int


@dataclass(frozen=True)
class Sample:
    """The finished cases of one model on one track."""

    by_task: list[list[tuple[Case, CaseUsage]]]
    planned: int

    def total(self, figure: Callable[[Case, CaseUsage], float]) -> Estimate:
        """Seeds are averaged first, because they are not independent tasks."""
        means = [fmean(figure(*each) for each in task) for task in self.by_task]
        mean = fmean(means)
        if len(means) < 2:
            return Estimate(mean, 0, None).times(self.planned)
        half = student_factor(len(means) - 1) * stdev(means) / math.sqrt(len(means))
        return Estimate(mean, max(0, mean - half), mean + half).times(self.planned)

    @property
    def spent(self) -> list[CaseUsage]:
        return [spent for task in self.by_task for _, spent in task]


def read_sample(run: Path, manifest: Manifest, track: Track, settings: RunSettings) -> Sample:
    by_task = defaultdict(list)
    for case in cases(run, manifest):
        result = case.result() if case.task.track == track.name else None
        if result and result.status == "done":  # A failed case has paid for only a part.
            web = sum(result.tallies.get(name, 0) for name in _WEB_COUNTERS)
            by_task[case.task].append((case, _spent(replay(case.folder)[0], web)))
    tasks = len(track.folders) + len(track.rows)
    return Sample(list(by_task.values()), tasks * settings.cases_per_task)


def _spent(trajectory: Trajectory, web_requests: int) -> CaseUsage:
    judging = on_judging(trajectory)
    return CaseUsage(
        total([*by_round(trajectory), judging]).usage,
        web_requests,
        trajectory.seconds + judging.seconds,
        sum(call.seconds for _, call in trajectory.calls),
        sum(turn.message.guess_tokens() for turns in trajectory.contexts for turn in turns),
    )
