"""Success on tool tasks: over repeated tries, and by fault, user and environment."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

from redraft_core.base.console import counted
from redraft_core.chat.roles import USER
from redraft_core.models.origin import split_of
from redraft_core.store.outcomes import JUDGE_ERROR
from redraft_tasks.families.tools.baselines.experience import BY_STAND_IN, UNSEEN
from redraft_tasks.families.tools.settings import Split, fault_mode_of, has_attempts
from redraft_tasks.family import RULE_BASED_USER
from redraft_tasks.noise.report import (
    RECOVERY,
    TOPIC,
    by_fault,
    by_user,
    fault_counts,
    faults_in_words,
    recovery_rate,
    success_rate,
)
from redraft_tasks.noise.settings import CLEAN, WITH_FAULTS, WITH_USERS, condition_of
from redraft_tasks.reports import (
    FamilyReport,
    Rate,
    RateTable,
    RunView,
    mean_score,
    pass_k_scores,
)

_SPLITS = set(get_args(Split))
_MEANS = "Each is a mean over tasks, not episodes. pass^k: k tries of a task all succeed."
_ATTEMPTS = (
    "With several attempts, a case counts once, and succeeds if any of them passed. pass^k, "
    "recovery and the families of faults describe single episodes, and are then left out."
)


def report(run: RunView) -> FamilyReport:
    settings, (clean, condition) = run.settings, condition_of(run.track)
    own = FamilyReport(
        warnings=list(_warnings(run)),
        knows_budget=False,
        clean_track=None if condition == CLEAN else clean,
        topics={
            "noise": rf"{TOPIC}|roles\.user",
            "experience": "experience",
        },
        prompt_change=("experience", "the prompts differ") if settings.experience else None,
    )
    if not run.results:
        return own
    if broken := [grade for grade in run.grades if grade.status == JUDGE_ERROR]:
        said = f"could not be verified, and counted as 0: {broken[0].message}"
        own.grader_warning = f"{counted(len(broken), 'episode')} {said}"

    is_retried, success = has_attempts(vars(settings)), partial(success_rate, run.budget)

    by_k = {} if is_retried else pass_k_scores(run)
    pass_k = {k: Rate.of(*mean_score(by_k[k]), run.by_task.values()) for k in by_k}
    recovery = None if is_retried else recovery_rate(run)
    groups = {
        "fault": {} if is_retried else by_fault(run),
        "user": by_user(run),
        "environment": {
            source: success((c, r) for c, r in run.stored if c.task.source == source)
            for source in sorted({task.source for task in run.by_task})
        },
    }
    user = None
    own.conditions = [f"split {settings.split}", f"noise seed {settings.noise_seed}"]
    if condition in WITH_FAULTS:
        own.conditions.append(faults_in_words(run))
        if fault_mode_of(run.manifest.settings) == "retry":
            own.conditions.append("fault mode retry")
    if condition in WITH_USERS:
        user = settings.roles[USER].model if USER in settings.roles else RULE_BASED_USER
        own.conditions.append(f"user {user}")
    if settings.experience:
        own.conditions.append(f"{counted(settings.experience_examples, 'example')} of experience")
    own.figures["tools"] = {
        "condition": condition,
        "pass_k": pass_k,
        "recovery": recovery,
        **fault_counts(run),
        **{f"by_{kind}": rates for kind, rates in groups.items()},
        "user": user,
    }
    own.rates = _table(pass_k, recovery, groups)
    if is_retried:
        own.rates = _within(run.budget, own.rates)
    return own


def _table(
    pass_k: dict[int, Rate], recovery: Rate | None, groups: dict[str, dict[str, Rate]]
) -> RateTable:
    rows = {f"pass^{k}": rate for k, rate in pass_k.items()}
    rows |= {"recovery": recovery} if recovery else {}
    rows |= {f"{kind}: {name}": rate for kind, own in groups.items() for name, rate in own.items()}
    csv_only = {f"pass^{k}" for k in pass_k if k.bit_count() > 1 and k != max(pass_k)}
    if not 1 < len(groups["environment"]) <= 10:
        csv_only |= {f"environment: {name}" for name in groups["environment"]}
    notes = [_MEANS, RECOVERY] if recovery else [_MEANS]
    return RateTable("Success on tool tasks", "episodes", rows, notes, csv_only)


def _within(attempts: int, table: RateTable) -> RateTable:
    """Each row says so, since the runs of a report share one table."""
    names = {name: f"{name}, within {counted(attempts, 'attempt')}" for name in table.rows}
    rows = {names[name]: rate for name, rate in table.rows.items()}
    csv_only = {names[name] for name in table.csv_only}
    return RateTable(table.title, table.unit, rows, [_ATTEMPTS], csv_only)


def _warnings(run: RunView) -> Iterator[str]:
    splits = {split_of(task.source) for task in run.by_task}
    if splits & _SPLITS - {"evaluation"}:
        yield "includes tasks of other splits than `evaluation`, which training may have seen"
    if splits - _SPLITS:
        yield "includes tasks that name no split, so nothing kept them out of training"
    if has_attempts(vars(run.settings)):
        yield (
            "the checks decided whether it tried again, so its score is no single "
            "episode's: compare --strategy reflexion with --control restart at equal --rounds"
        )
    if path := run.settings.experience:
        unseen = sum(UNSEEN in result.tallies for result in run.results)
        cases = f"{unseen:,} of {counted(len(run.results), 'case')}"
        yield f"was given the experience in {path}; {cases} ran in environments that it never saw"
        if run.tallies[BY_STAND_IN]:
            yield "its experience comes from a stand-in, so the scores mean little"
    if raised := [grade.details["raised"] for grade in run.grades if "raised" in grade.details]:
        name, error = next(iter(raised[0].items()))
        episodes = counted(len(raised), "episode")
        yield f"in {episodes} a check failed by raising, such as {name}: {error}"
