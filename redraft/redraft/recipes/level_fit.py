"""Which level of the built-in tasks fits a teacher, from a pilot's rollouts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.store.run import Result, cases, read_manifest
from redraft_synth.sources.levels import LEVELS, Level, level_of
from redraft_synth.sources.settings import is_builtin


class LevelFit(Struct, kw_only=True):
    model: str
    track: str
    level: Level
    cases: int
    valid_share: float
    """Of the rounds."""
    first: float
    """The mean score after the first round, as `last` is after the last."""
    last: float
    fit: Literal["too easy", "fits", "too hard"]


def level_fits(run: Path) -> list[LevelFit]:
    manifest, groups = read_manifest(run), defaultdict(list)
    for case in cases(run, manifest):
        task, result = case.task, case.result()
        if result and result.status == "done" and task.calibration and is_builtin(task.source):
            rank = LEVELS.index(level_of(task.id))
            groups[task.track, rank].append((result, task.calibration.reference))
    return [
        _fit(manifest.settings["model"], track, LEVELS[rank], played)
        for (track, rank), played in sorted(groups.items())
    ]


def _fit(model: str, track: str, level: Level, played: Sequence[tuple[Result, float]]) -> LevelFit:
    """`played` has each case's result, and the grade of its task's reference solution."""
    reaches_half = fmean(result.score(result.budget) >= top / 2 for result, top in played) >= 0.5
    starts_on_top = fmean(result.score(1) >= 0.9 * top for result, top in played) > 0.75
    valid = [each.rank is not None for result, _ in played for each in result.rounds]
    return LevelFit(
        model=model,
        track=track,
        level=level,
        cases=len(played),
        valid_share=fmean(valid or [0]),
        first=fmean(result.score(1) for result, _ in played),
        last=fmean(result.score(result.budget) for result, _ in played),
        fit="too easy" if starts_on_top else "fits" if reaches_half else "too hard",
    )


def describe_fits(fits: Sequence[LevelFit]) -> list[str]:
    lines, groups = [], defaultdict(list)
    for each in fits:
        groups[each.model, each.track].append(each)
    for (model, track), tried in groups.items():
        lines.append(f"For {model} on {track}, {_advice(tried)}")
        lines += [
            f"  {each.level}: {each.fit}. The score went from {each.first:.0f} to {each.last:.0f}, "
            f"with {each.valid_share:.0%} valid rounds in {counted(each.cases, 'case')}."
            for each in tried
        ]
    return lines


def _advice(tried: Sequence[LevelFit]) -> str:
    """`tried` is in the order of the levels."""
    if fitting := [each.level for each in tried if each.fit == "fits"]:
        return f"the pilot suggests train_tasks.levels={','.join(fitting)}."
    too_easy = [LEVELS.index(each.level) for each in tried if each.fit == "too easy"]
    too_hard = [LEVELS.index(each.level) for each in tried if each.fit == "too hard"]
    if between := LEVELS[max(too_easy, default=-1) + 1 : min(too_hard, default=len(LEVELS))]:
        return f"no level that was tried fits. Try train_tasks.levels={','.join(between)}."
    if too_easy:
        return f"the nearest level is {LEVELS[max(too_easy)]}, which leaves little to improve."
    return "even the easy level is too hard. Take a stronger teacher."
