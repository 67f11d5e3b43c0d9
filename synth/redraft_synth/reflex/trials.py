"""Measures each skill with and without, on tasks that it was not mined from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter, sub
from pathlib import Path
from statistics import fmean

from redraft_core.base.files import checksum
from redraft_core.base.intervals import Interval, difference_interval, over_outcomes
from redraft_core.chat.roles import AGENT
from redraft_core.loop.task import Task
from redraft_core.models.settings import public_name
from redraft_core.runner.batch import Batch
from redraft_core.store.library import Evidence
from redraft_core.store.run import cases
from redraft_synth.reflex.rollouts import rollouts_of
from redraft_synth.reflex.runs import Runs, settings_of
from redraft_tasks.families.tools.family import FAMILY
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.noise.settings import condition_of
from redraft_tasks.settings import RunSettings

WITHOUT = "without"
_NOISE = {"noise", "faults", "user_noise", "noise_seed", "conditions"}
Key = tuple[str, str, str, int]
"""Task, policy, condition and seed."""
Outcomes = dict[Key, float | None]
"""In points. None for an episode that failed, or could not be verified."""


@dataclass(frozen=True)
class CandidateSkill:
    skill: str
    bad_pattern: str
    policies: list[str]
    """The policies that made the mistake. The skill is measured on them."""
    mined_from: list[str]
    environment: str = ""

    @property
    def track(self) -> str:
        return f"skill-{checksum(self.skill)[:8]}"


async def measure(
    candidates: Sequence[CandidateSkill],
    tasks: Sequence[ToolTask],
    policies: Mapping[str, Batch],
    seeds: int,
    folder: Path,
    runs: Runs,
) -> dict[str, list[Evidence]]:
    """By environment. Each policy has one run for all of them."""
    outcomes: dict[tuple[str, str], Outcomes] = defaultdict(dict)
    environment_of = {task.info.id: task.environment for task in tasks}
    pool = {policy: settings_of(first) for policy, first in policies.items()}
    for policy, settings in pool.items():
        tried = [each for each in candidates if policy in each.policies]
        if not (arms := _arms(tried, tasks)):
            continue
        tracks: dict[str, Sequence[Task]] = {}
        for name, skilled in arms.items():
            tracks |= FAMILY.by_condition(name, skilled, settings)
        own = settings.model_copy(update={"seeds": seeds, "split": "selection"})
        batch = await runs.derived(tracks, own, folder / policy, policies[policy].sources[AGENT])
        known = {each.case: 100.0 * each.passed for each in rollouts_of(policy, batch)}
        for case in cases(batch.folder, batch.manifest):
            arm, condition = condition_of(case.task.track)
            key = case.task.id, policy, condition, case.seed
            outcomes[environment_of[case.task.id], arm][key] = known.get(case)
    found = defaultdict(list)
    for each in candidates:
        treated, control = (outcomes[each.environment, arm] for arm in (each.track, WITHOUT))
        if evidence := _evidence(each, treated, control, pool):
            found[each.environment].append(evidence)
    return found


def _arms(tried: Sequence[CandidateSkill], tasks: Sequence[ToolTask]) -> dict[str, list[ToolTask]]:
    arms = defaultdict(list)
    for task in tasks:
        if own := {c.track: [c.skill] for c in tried if c.environment == task.environment}:
            for name, skills in {WITHOUT: [], **own}.items():
                arms[name].append(task.with_changes(skills=skills))
    return arms


def can_be_clear(tasks: int) -> bool:
    """Whether even a skill that turns every failure into a success would pass the test."""
    return difference_interval([100.0] * tasks)[0] > 0


def _evidence(
    candidate: CandidateSkill,
    treated: Outcomes,
    control: Outcomes,
    policies: Mapping[str, RunSettings],
) -> Evidence | None:
    """Episodes are paired by their faults' seed, and then averaged within a task."""
    pairs = sorted(treated.keys() & control.keys())
    if not (whole := [key for key in pairs if None not in (treated[key], control[key])]):
        return None
    with_it, without = _by_task(treated, whole), _by_task(control, whole)
    differences = list(map(sub, with_it, without))
    interval = difference_interval(differences)

    def supposing(ours: float, theirs: float) -> Interval:
        sides = _by_task(treated, pairs, ours), _by_task(control, pairs, theirs)
        return difference_interval(list(map(sub, *sides)))

    helps = interval[0] > 0 and over_outcomes(supposing)[0] > 0
    return Evidence(
        skill=candidate.skill,
        bad_pattern=candidate.bad_pattern,
        kept=helps,
        gain=fmean(differences),
        interval=interval,
        with_skill=fmean(with_it),
        without_skill=fmean(without),
        policies={name: public_name(str(policies[name].model)) for name in candidate.policies},
        noise=policies[candidate.policies[0]].model_dump(mode="json", include=_NOISE),
        mined_from=candidate.mined_from,
        measured_on=sorted({key[0] for key in whole}),
        episodes=len(whole),
        failed=len(pairs) - len(whole),
        verdict="helps" if helps else "harms" if interval[1] < 0 else "unclear",
    )


def _by_task(side: Outcomes, keys: Sequence[Key], unknown: float = 0) -> list[float]:
    """`keys` are sorted."""
    return [
        fmean(unknown if (points := side[key]) is None else points for key in own)
        for _, own in groupby(keys, itemgetter(0))
    ]
