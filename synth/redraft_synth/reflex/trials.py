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
from redraft_tasks.families.tools.settings import condition_of
from redraft_tasks.families.tools.task import ToolTask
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
) -> list[Evidence]:
    outcomes: dict[str, Outcomes] = defaultdict(dict)
    pool = {policy: settings_of(first) for policy, first in policies.items()}
    for policy, settings in pool.items():
        if not (arms := {c.track: [c.skill] for c in candidates if policy in c.policies}):
            continue
        tracks: dict[str, Sequence[Task]] = {}
        for name, skills in {WITHOUT: [], **arms}.items():
            skilled = [task.with_changes(skills=skills) for task in tasks]
            tracks |= FAMILY.by_condition(name, skilled, settings)
        own = settings.model_copy(update={"seeds": seeds, "split": "selection"})
        batch = await runs.derived(tracks, own, folder / policy, policies[policy].sources[AGENT])
        known = {each.case: 100.0 * each.passed for each in rollouts_of(policy, batch)}
        for case in cases(batch.folder, batch.manifest):
            arm, condition = condition_of(case.task.track)
            outcomes[arm][case.task.id, policy, condition, case.seed] = known.get(case)
    found = (_evidence(c, outcomes[c.track], outcomes[WITHOUT], pool) for c in candidates)
    return list(filter(None, found))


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

    return Evidence(
        skill=candidate.skill,
        bad_pattern=candidate.bad_pattern,
        kept=interval[0] > 0 and over_outcomes(supposing)[0] > 0,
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
    )


def _by_task(side: Outcomes, keys: Sequence[Key], unknown: float = 0) -> list[float]:
    """`keys` are sorted."""
    return [
        fmean(unknown if (points := side[key]) is None else points for key in own)
        for _, own in groupby(keys, itemgetter(0))
    ]
