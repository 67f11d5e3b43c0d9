"""Measures each skill with and without, on tasks that it was not mined from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from redraft_core.files import checksum
from redraft_core.intervals import difference_interval
from redraft_core.library import Evidence
from redraft_core.protocols import Task
from redraft_core.settings import RunSettings, public_name
from redraft_synth.reflex.rollouts import Run, rollouts_of
from redraft_tasks.tools.conditions import by_condition, condition_of, varied
from redraft_tasks.tools.task import ToolTask

WITHOUT = "without"
_NOISE = {"noise", "faults", "user_noise", "noise_seed", "conditions"}
Outcomes = dict[tuple[str, str, str, int], bool]
"""By task, policy, condition and seed."""


@dataclass(frozen=True)
class Candidate:
    skill: str
    bad_pattern: str
    policies: list[str]
    """Those that made the mistake. It is measured on them."""
    mined_from: list[str]

    @property
    def track(self) -> str:
        return f"skill-{checksum(self.skill)[:8]}"


async def measure(
    candidates: Sequence[Candidate],
    tasks: Sequence[ToolTask],
    policies: Mapping[str, RunSettings],
    seeds: int,
    folder: Path,
    run: Run,
) -> list[Evidence]:
    outcomes: dict[str, Outcomes] = defaultdict(dict)
    for policy, settings in policies.items():
        if not (arms := {c.track: [c.skill] for c in candidates if policy in c.policies}):
            continue
        tracks: dict[str, Sequence[Task]] = {}
        for name, skills in {WITHOUT: [], **arms}.items():
            tracks |= by_condition(name, [varied(task, skills=skills) for task in tasks], settings)
        own = settings.model_copy(update={"seeds": seeds, "split": "selection"})
        for each in rollouts_of(policy, await run(tracks, own, folder / policy)):
            arm, condition = condition_of(each.case.task.track)
            outcomes[arm][each.task.id, policy, condition, each.case.seed] = each.passed
    found = (_evidence(c, outcomes[c.track], outcomes[WITHOUT], policies) for c in candidates)
    return list(filter(None, found))


def _evidence(
    candidate: Candidate, aided: Outcomes, plain: Outcomes, policies: Mapping[str, RunSettings]
) -> Evidence | None:
    """Episodes are paired by their faults' seed, and then averaged within a task."""
    by_task = defaultdict(list)
    for key in sorted(aided.keys() & plain.keys()):
        by_task[key[0]].append(key)
    if not by_task:
        return None
    with_it, without = (
        [100 * fmean(side[key] for key in keys) for keys in by_task.values()]
        for side in (aided, plain)
    )
    gaps = [after - before for after, before in zip(with_it, without, strict=True)]
    interval = difference_interval(gaps)
    return Evidence(
        skill=candidate.skill,
        bad_pattern=candidate.bad_pattern,
        kept=interval[0] > 0,
        gain=fmean(gaps),
        interval=interval,
        with_skill=fmean(with_it),
        without_skill=fmean(without),
        policies={name: public_name(str(policies[name].model)) for name in candidate.policies},
        noise=policies[candidate.policies[0]].model_dump(mode="json", include=_NOISE),
        mined_from=candidate.mined_from,
        measured_on=list(by_task),
        episodes=sum(map(len, by_task.values())),
    )
