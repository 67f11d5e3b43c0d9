"""Paired differences: against the first budget, against the controls, and between runs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.base.files import differences
from redraft_core.base.intervals import Interval, over_outcomes
from redraft_core.chat.roles import JUDGE
from redraft_core.models.identity import changes
from redraft_core.store.run import Result, reported_budgets
from redraft_eval.analysis.arms import Arm, differing_conditions, identity, side_by_side, spent_by
from redraft_tasks.reports import Scores, agent_plays, is_checkpoint, is_unknown, mean_difference

Kind = Literal["rounds", "control", "equal_tokens", "run", "noise", "strategy", "strategy_tokens"]
Tasks = set[tuple[str, str]]
"""Each by its id and the checksum of its data."""
_TOPICS = {
    "judge": r"roles\.judge|judge_prompt",
    "skills": r"skills",
    "tools": r"(search|pages|corpus|replay|allow_hosts|code_interpreter|network|actions|image) ",
    "settings": "",
}


class Difference(Struct):
    kind: Kind
    against: str
    points: float
    interval: Interval
    is_clear: bool
    """Whether `widest_interval` leaves out 0."""
    tasks: int
    sources: int
    failed: int
    """The cases, on either side, that count as 0 because they failed."""
    rounds: float
    """This run's budget in the comparison."""
    widest_interval: Interval
    """Covers every way in which the cases that failed, or whose grader broke, could have ended."""

    @property
    def depends_on_failures(self) -> bool:
        low, high = self.interval
        return not (self.is_clear or low <= 0 <= high)


def compare(arm: Arm, arms: Sequence[Arm]) -> list[Difference]:
    return list(filter(None, _comparisons(arm, arms)))


def _comparisons(arm: Arm, arms: Sequence[Arm]) -> Iterator[Difference | None]:
    first = arm.budgets[0] if arm.settings.independent_budgets else 1
    if first < arm.budget:
        yield paired("rounds", f"round {first}", (arm, arm.budget), (arm, first))
    for control, mismatches in arm.controls(arms):
        if mismatches:
            continue
        name, baseline = str(control.control), (control, arm.budget)
        yield paired("control", name, (arm, arm.budget), baseline)
        if name == "restart" and (rounds := _equal_token_budget(arm, control)):
            yield paired("equal_tokens", name, (arm, rounds), baseline)
    for other in _earlier_runs(arm, arms):
        rounds = shared_budget(arm, other)
        yield paired("run", other.label, (arm, rounds), (other, rounds))
    for other in arms:
        if (other.folder, other.track) == (arm.folder, arm.own.clean_track):
            yield paired("noise", "clean", (arm, arm.budget), (other, arm.budget))


def warnings(arm: Arm, arms: Sequence[Arm], gaps: Sequence[Difference]) -> Iterator[str]:
    for name in dict.fromkeys(gap.against for gap in gaps if gap.depends_on_failures):
        yield f"its difference from {name} depends on how failed cases would have ended"
    for control, mismatches in arm.controls(arms):
        if mismatches:
            reasons = "; ".join(map(side_by_side, mismatches))
            has_another = any(gap.against == control.control for gap in gaps)
            step = "" if has_another else _extension(arm, control)
            yield f"not compared with {control.folder}, as {reasons}{step}"
        elif not shared_tasks(arm, control):
            yield f"not compared with {control.folder}, which has finished none of its tasks"
    for other in arms[: arms.index(arm)]:
        if other.track == arm.track and not _is_scored_alike(arm, other):
            yield f"not compared with {other.label}, as only one of them is a subset"
    if arm.rivals:
        yield from _left_out(arm)
    for other in _earlier_runs(arm, arms):
        if not shared_tasks(arm, other):
            yield f"not compared with {other.label}, as they have finished no task with equal data"
            continue
        for topic, differing in changes_by_topic(other, arm).items():
            reasons = "; ".join(map(side_by_side, differing))
            yield f"not run as {other.label} was, in its {topic}: {reasons}"
        rounds = shared_budget(arm, other)
        if {arm.budget, other.budget} != {rounds}:
            yield (
                f"compared with {other.label} at {counted(rounds, 'round')}, as their "
                f"budgets are {arm.budget} and {other.budget}"
            )
        for each in arm, other:
            if each.settings.independent_budgets and rounds not in each.budgets:
                yield f"in that comparison, {each.label} is read off its run of {each.budget}"


def _extension(arm: Arm, control: Arm) -> str:
    """The sentence on how to make the two comparable, if more rounds would."""
    if arm.manifest.imported or control.manifest.imported or not arm.fits_at_equal_budgets(control):
        return ""
    longer = max(arm, control, key=lambda each: each.manifest.budget)
    budgets = longer.settings.rounds
    if arm.settings.independent_budgets:  # A run cannot drop one of these.
        both = (reported_budgets(each.settings.rounds) for each in (arm, control))
        budgets = tuple(sorted(set().union(*both)))
    shorter = [each for each in (arm, control) if each.budget < longer.manifest.budget]
    folders = " and ".join(str(run.folder) for each in shorter for run in each.shards or [each])
    return f". To compare them, extend {folders} with --rounds {','.join(map(str, budgets))}"


def _left_out(arm: Arm) -> Iterator[str]:
    if apart := len(arm.finished_tasks - shared_tasks(*arm.rivals)):
        tasks = counted(apart, "task")
        yield f"compared with other strategies without {tasks} that not all have finished"
    rounds = shared_budget(*arm.rivals)
    if arm.settings.independent_budgets and rounds not in arm.budgets:
        shared = counted(rounds, "round")
        yield f"compared with other strategies at {shared} of its run of {arm.budget}"


def _earlier_runs(arm: Arm, arms: Sequence[Arm]) -> list[Arm]:
    """The runs to compare it with: those named before it, so that each pair is compared once."""
    earlier = arms[: arms.index(arm)] if not arm.control else ()
    alike = (other for other in earlier if other.track == arm.track and not other.control)
    return [other for other in alike if _is_scored_alike(arm, other) and _is_closest(arm, other)]


def _is_closest(arm: Arm, other: Arm) -> bool:
    """Rivals are compared as a group, and two models under the same strategy if there is one."""
    if other in arm.rivals:
        return False
    ours, theirs = ({each.way for each in (one, *one.rivals)} for one in (arm, other))
    return arm.way == other.way or not ours & theirs


def _is_scored_alike(arm: Arm, other: Arm) -> bool:
    return arm.own.is_unweighted_subset == other.own.is_unweighted_subset


def shared_budget(*arms: Arm) -> int:
    """The largest budget to compare at. If possible, one that each independent run has had."""
    most = min(arm.budget for arm in arms)
    own = [each.budgets for each in arms if each.settings.independent_budgets]
    return max((n for n in range(1, most + 1) if all(n in each for each in own)), default=most)


def shared_tasks(*arms: Arm) -> Tasks:
    return set.intersection(*(arm.finished_tasks for arm in arms))


def results_on(arm: Arm, rounds: int, tasks: Tasks) -> list[Result]:
    return [result for case, result in arm.stored_at(rounds) if identity(case.task) in tasks]


def scores_on(
    arm: Arm, rounds: float, tasks: Tasks | None, read: Callable[[int], Scores] | None = None
) -> Scores:
    """Also between two budgets. `read` gives the scores at a whole one."""
    parts = [((read or arm.scores)(n), share) for n, share in arm.mix(rounds).items()]
    return {
        task: sum(scores[task] * share for scores, share in parts)
        for task in parts[0][0]
        if task in parts[-1][0] and (tasks is None or identity(task) in tasks)
    }


def _equal_token_budget(arm: Arm, control: Arm) -> int | None:
    """The largest budget at which it spends no more than the control, on their common tasks."""
    shared = shared_tasks(arm, control)

    def tokens(of: Arm, rounds: int) -> float:
        results = results_on(of, rounds, shared)
        spent = spent_by(results, rounds)
        return spent.tokens / len(results) if spent.tokens else 0

    limit = tokens(control, control.budget)
    return next((n for n in reversed(arm.readable_budgets) if 0 < tokens(arm, n) <= limit), None)


def paired(
    kind: Kind,
    against: str,
    *sides: tuple[Arm, float],
    tasks: Tasks | None = None,
    together: int = 1,
) -> Difference | None:
    """The first side's score minus the second's. A side is a run and a budget.

    The 95% holds for `together` such intervals at once.
    """
    (arm, rounds), (other, its_rounds) = sides
    mean = partial(mean_difference, together=together) if together > 1 else arm.own.difference

    def gaps(our_unknown: float | None = None, their_unknown: float | None = None) -> Scores:
        its = scores_on(other, its_rounds, tasks, partial(other.scores, unknown=their_unknown))
        theirs = {identity(task): score for task, score in its.items()}
        ours = scores_on(arm, rounds, tasks, partial(arm.scores, unknown=our_unknown)).items()
        return {t: score - theirs[identity(t)] for t, score in ours if identity(t) in theirs}

    if not (seen := gaps()):
        return None
    points, interval = mean(seen)
    shared, widest = set(map(identity, seen)), interval
    read = [(of, n) for of, budget in sides for n in of.mix(budget)]
    results = [(result, n) for of, n in read for result in results_on(of, n, shared)]
    if any(is_unknown(*each) for each in results):
        scale = [0, 100, *(result.score(n) for result, n in results)]
        low, high = over_outcomes(lambda *u: mean(gaps(*u))[1], min(scale), max(scale))
        widest = min(low, interval[0]), max(high, interval[1])
    failed = {id(result) for result, n in results if result.is_lost(n)}
    counts = len(seen), len({task.source for task in seen}), len(failed)
    is_clear = not widest[0] <= 0 <= widest[1]
    return Difference(kind, against, points, interval, is_clear, *counts, rounds, widest)


def changes_by_topic(earlier: Arm, arm: Arm) -> dict[str, list[str]]:
    """What differs between the runs, apart from the model."""
    found: dict[str, list[str]] = defaultdict(list)
    theirs, ours = ({task.id: task for task in each.tasks} for each in (earlier, arm))
    pairs = [(theirs[name], ours[name]) for name in theirs.keys() & ours.keys()]
    if changed := sum(old.checksum != new.checksum for old, new in pairs):
        found["data"] = [f"{counted(changed, 'task')} with other contents left out"]
    if apart := len(theirs.keys() ^ ours.keys()):
        found["data"].append(f"{counted(apart, 'task')} of only one run left out")
    differing = differing_conditions(earlier.manifest, arm.manifest)
    differing += differences({"strategy": earlier.way}, {"strategy": arm.way})
    # The settings cannot tell apart two judges that an endpoint served under one name.
    if not (agent_plays(earlier.manifest, JUDGE) or is_checkpoint(earlier.manifest, JUDGE)):
        judge = {JUDGE: earlier.manifest.served.get(JUDGE, {})}
        if judge_changes := changes(judge, arm.manifest.served):
            found[JUDGE] = judge_changes
    if all(servings := [each.manifest.origin.serving for each in (earlier, arm)]):
        differing += differences(*({"serve.version": each and each.version} for each in servings))
    topics = [*arm.own.topics.items(), *_TOPICS.items()]
    for change in differing:
        found[next(topic for topic, start in topics if re.match(start, change))].append(change)
    if any((old.prompts, old.image) != (new.prompts, new.image) for old, new in pairs):
        usual = "the prompts, tools, skills, corpus or image differ"
        topic, change = arm.own.prompt_change or ("skills" if "skills" in found else "tools", usual)
        found[topic].append(change)
    return found
