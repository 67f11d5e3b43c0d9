"""Agent-Reflex's Overall: the plain mean of five benchmarks' official figures."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.base.intervals import Interval, mean_of
from redraft_eval.analysis.arms import Arm, grouped, is_other_model
from redraft_eval.analysis.comparisons import Difference, changes_by_topic, paired
from redraft_eval.analysis.published import REFLEX_SETTINGS

BENCHMARKS = tuple(REFLEX_SETTINGS)
_Runs = Mapping[str, Arm]
"""A model's runs that have an official figure, by benchmark."""


class Benchmark(Struct):
    score: float
    interval: Interval
    failed: int
    setting: str
    run: str


class Overall(Struct):
    label: str
    model: str
    stand_in: str | None
    benchmarks: dict[str, Benchmark]
    """Those that have an official figure."""
    missing: dict[str, str]
    """The others, each with the reason. With any, there is no score."""
    score: float | None = None
    interval: Interval | None = None
    differences: list[Difference] = []
    warnings: list[str] = []

    @property
    def starred_label(self) -> str:
        return self.label + "*" * bool(self.stand_in)

    @property
    def failed(self) -> int:
        return sum(each.failed for each in self.benchmarks.values())


def overalls(arms: Sequence[Arm]) -> list[Overall]:
    """One for each model that has an official figure, or has tried several of the benchmarks."""
    found: list[Overall] = []
    complete: dict[str, _Runs] = {}
    for label, own in _by_model([arm for arm in arms if arm.track in BENCHMARKS]).items():
        runs, missing = _choose(own)
        if not runs and len({arm.track for arm in own}) < 2:
            continue
        benchmarks = {track: _benchmark(arm) for track, arm in runs.items()}
        overall = Overall(label, own[0].model, own[0].manifest.origin.stand_in, benchmarks, missing)
        found.append(overall)
        if overall.failed:
            failed = counted(overall.failed, "failed case")
            overall.warnings.append(f"not official, with {failed} counted as 0. Rerun to retry")
        if missing:
            continue
        overall.score, overall.interval = mean_of(
            [(b.score, b.interval) for b in benchmarks.values()]
        )
        for name, theirs in complete.items():
            if gap := _difference(name, runs, theirs):
                overall.differences.append(gap)
                overall.warnings += _unlike(name, runs, theirs)
            else:
                overall.warnings.append(f"not compared with {name}, whose tasks hold other data")
        complete[label] = runs
    return found


def _by_model(arms: Sequence[Arm]) -> dict[str, list[Arm]]:
    """An arm's own label will not do: it names the arm's folder if the model has a namesake."""

    def is_same(one: Arm, other: Arm) -> bool:
        ours, theirs = ((arm.named(True), arm.settings.skills) for arm in (one, other))
        return ours == theirs and not is_other_model(one, other)

    groups = []
    for group in grouped(arms, is_same):
        # One command puts its tracks side by side.
        apart = grouped(group, lambda one, other: one.folder.parent == other.folder.parent)
        groups += apart if _has_repeats(group) and not any(map(_has_repeats, apart)) else [group]
    names = [first.named(first.strategy != "chain") for first, *_ in groups]
    return {
        f"{name} ({_place(group)})" if names.count(name) > 1 else name: group
        for name, group in zip(names, groups, strict=True)
    }


def _has_repeats(arms: Sequence[Arm]) -> bool:
    official = [arm.track for arm in arms if not _why_not(arm)]
    return len(set(official)) < len(official)


def _place(group: Sequence[Arm]) -> str:
    return str(group[0].folder) + ", ..." * (len(group) > 1)


def _why_not(arm: Arm) -> str | None:
    if not all(arm.every_case.values()):
        return "unfinished"
    return arm.own.why_unofficial


def _choose(arms: Sequence[Arm]) -> tuple[_Runs, dict[str, str]]:
    runs, missing = {}, {}
    for track in BENCHMARKS:
        reasons = {arm: _why_not(arm) for arm in arms if arm.track == track}
        official = [arm for arm, reason in reasons.items() if not reason]
        if len(official) == 1:
            runs[track] = official[0]
        elif official:
            missing[track] = f"{len(official)} whole runs, so name only one"
        else:
            missing[track] = next(filter(None, reasons.values()), "no clean run")
    return runs, missing


def _benchmark(arm: Arm) -> Benchmark:
    figure = arm.own.overall
    assert figure
    facts = [*arm.own.conditions, f"temperature {arm.settings.temperature}"]
    setting = ", ".join([*facts, counted(arm.settings.seeds, "seed")])
    return Benchmark(figure.success, figure.interval, arm.failed, setting, str(arm.folder))


def _difference(against: str, ours: _Runs, theirs: _Runs) -> Difference | None:
    """None unless every task pairs, since the rest of a benchmark has no official weights."""
    gaps = []
    for track, arm in ours.items():
        other = theirs[track]
        gap = paired("run", against, (arm, 1), (other, 1))
        # One of them may also have optional categories.
        if not gap or gap.tasks < min(len(arm.scores(1)), len(other.scores(1))):
            return None
        gaps.append(gap)
    points, interval = mean_of([(gap.points, gap.interval) for gap in gaps])
    widest = _widest(gaps, interval)
    counts = map(sum, zip(*((gap.tasks, gap.sources, gap.failed) for gap in gaps), strict=True))
    tasks, sources, failed = counts
    is_clear = not widest[0] <= 0 <= widest[1]
    return Difference("run", against, points, interval, is_clear, tasks, sources, failed, 1, widest)


def _widest(gaps: Sequence[Difference], interval: Interval) -> Interval:
    """What failures hid may all point one way, so it adds in full, unlike chance."""
    low, high = (fmean(g.widest_interval[end] - g.interval[end] for g in gaps) for end in (0, 1))
    return interval[0] + low, interval[1] + high


def _unlike(name: str, ours: _Runs, theirs: _Runs) -> Iterator[str]:
    for track, arm in ours.items():
        if topics := changes_by_topic(theirs[track], arm):
            yield f"not run as {name} was on {track}, in its {' and '.join(topics)}"
