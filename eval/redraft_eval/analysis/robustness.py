"""How agents fare on tool tasks: over repeated tries, and by what they were up against."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from math import comb
from statistics import fmean
from typing import Self, get_args

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.base.intervals import Interval, mean_interval
from redraft_core.chat.roles import USER
from redraft_core.store.outcomes import JUDGE_ERROR
from redraft_core.store.run import Result, TaskEntry
from redraft_eval.analysis.arms import Arm
from redraft_tasks.families.tools.faults import FAULTS
from redraft_tasks.families.tools.settings import Split, condition_of
from redraft_tasks.family import FAULT_TALLY, RULE_BASED_USER, TOOLS, USER_TALLY

_SPLITS = tuple(f"/{split}" for split in get_args(Split))


class Rate(Struct):
    """Success in points, as a mean over the tasks that have such episodes."""

    success: float
    interval: Interval
    episodes: int
    tasks: int
    failed: int
    """Of the episodes. They count as 0."""

    @classmethod
    def of(cls, success: float, interval: Interval, by_task: Collection[list[Result]]) -> Self:
        failed = sum(result.status == "failed" for own in by_task for result in own)
        return cls(success, interval, sum(map(len, by_task)), len(by_task), failed)


class Robustness(Struct):
    condition: str
    pass_k: dict[int, Rate]
    """By k: that k tries of one task all succeed."""
    recovery: Rate | None
    """Among the episodes that met an injected fault."""
    tool_calls: int
    faults: int
    by_fault: dict[str, Rate]
    """An episode counts under each family that it met."""
    by_user: dict[str, Rate]
    by_environment: dict[str, Rate]
    user: str | None

    def rates(self) -> Iterator[tuple[str, Rate]]:
        yield from ((f"pass^{k}", rate) for k, rate in self.pass_k.items())
        yield from [("recovery", self.recovery)] if self.recovery else []
        groups = {"fault": self.by_fault, "user": self.by_user, "environment": self.by_environment}
        for kind, rates in groups.items():
            yield from ((f"{kind}: {name}", rate) for name, rate in rates.items())


def is_tool_use(arm: Arm) -> bool:
    return arm.planned[0].task.family == TOOLS


def robustness(arm: Arm) -> Robustness | None:
    if not is_tool_use(arm) or not arm.results:
        return None
    tallies, condition = arm.tallies(), condition_of(arm.track)[1]

    def by_tally(prefix: str, names: list[str]) -> dict[str, Rate]:
        found = {n: _rate(arm, lambda _, r, key=prefix + n: key in r.tallies) for n in names}
        return {name: rate for name, rate in found.items() if rate}

    sources = sorted({task.source for task in arm.by_task})
    environments = {s: _rate(arm, lambda source, _, own=s: source == own) for s in sources}
    user = arm.settings.roles.get(USER)
    return Robustness(
        condition=condition,
        pass_k={k: _pass_k(arm, k) for k in range(1, min(map(len, arm.by_task.values())) + 1)},
        recovery=_rate(arm, lambda _, r: any(key.startswith(FAULT_TALLY) for key in r.tallies)),
        tool_calls=tallies["tool_calls"],
        faults=sum(tallies[FAULT_TALLY + family] for family in FAULTS),
        by_fault=by_tally(FAULT_TALLY, list(FAULTS)),
        by_user=by_tally(USER_TALLY, sorted(arm.settings.user_noise)),
        by_environment={source: rate for source, rate in environments.items() if rate},
        user=(user.model if user else RULE_BASED_USER)
        if condition in ("user-noise", "both")
        else None,
    )


def _passed(result: Result) -> bool:
    return result.score(result.budget) == 100


def _rate(arm: Arm, counts: Callable[..., bool]) -> Rate | None:
    """`counts` gets an episode's source and result."""
    by_task = defaultdict(list)
    for case, result in arm.stored:
        if counts(case.task.source, result):
            by_task[case.task].append(result)
    if not by_task:
        return None
    scores = [100 * fmean(map(_passed, own)) for own in by_task.values()]
    interval = mean_interval(scores, [task.source for task in by_task])
    return Rate.of(fmean(scores), interval, by_task.values())


def pass_k_scores(arm: Arm, k: int) -> dict[TaskEntry, float]:
    return {
        task: 100 * comb(sum(map(_passed, own)), k) / comb(len(own), k)
        for task, own in arm.by_task.items()
        if task.is_scored
    }


def _pass_k(arm: Arm, k: int) -> Rate:
    scores = list(pass_k_scores(arm, k).values())
    interval = mean_interval(scores, [task.source for task in arm.by_task])
    return Rate.of(fmean(scores), interval, arm.by_task.values())


def warnings(arm: Arm) -> Iterator[str]:
    if not is_tool_use(arm):
        return
    if any(task.source.endswith(("/mining", "/selection")) for task in arm.by_task):
        yield "includes tasks for mining or selection, which skills and training may have seen"
    if any(not task.source.endswith(_SPLITS) for task in arm.by_task):
        yield "includes tasks that name no split, so nothing kept them out of training"
    if raised := [grade.details["raised"] for grade in arm.grades() if "raised" in grade.details]:
        name, error = next(iter(raised[0].items()))
        episodes = counted(len(raised), "episode")
        yield f"in {episodes} a check failed by raising, such as {name}: {error}"
    if broken := [grade for grade in arm.grades() if grade.status == JUDGE_ERROR]:
        episodes = counted(len(broken), "episode")
        yield f"{episodes} could not be verified, and counted as 0: {broken[0].message}"
