"""What a run shows of one task's scorer, where admission has not vouched for it."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from redraft_core.base.files import checksum_files, read_text
from redraft_core.chat.code_blocks import is_python
from redraft_core.store.run import Case, Result
from redraft_tasks.families.scripted.task import outputs_of
from redraft_tasks.family import FLOOR, PROBLEM, SCORER_FAULT, SCRIPTED, SPREAD
from redraft_tasks.workspace.probes import (
    HIGHEST_FLOOR,
    NEGLIGIBLE,
    Probe,
    randomness_fault,
    spread_of,
)

ScoredEpisode = Sequence[tuple[Case, Result]]
"""The cases of one task."""
FEWEST_TIES = 3
"""So many different outputs with one score are no accident. Two, if rubbish was never tried."""


class Scorer(NamedTuple):
    floor: float = 0
    """The grade that it takes nothing to reach."""
    spread: float = 0
    fault: str | None = None


def judge_scorer(played: ScoredEpisode) -> Scorer:
    grades = [ended.grade for _, result in played for ended in result.rounds if ended.grade]
    if not grades or (task := played[0][0].task).family not in (SCRIPTED, PROBLEM):
        return Scorer()
    signs = [
        Scorer(told[FLOOR], told[SPREAD], told.get(SCORER_FAULT))
        for told in (grade.details for grade in grades if FLOOR in grade.details)
    ]
    if task.family == SCRIPTED and not task.calibration:
        was_tried = bool(signs)
        signs += [] if was_tried else _signs_in_candidates(played)
        signs += _signs_in_outputs(played, FEWEST_TIES - (not was_tried))
    spread = max((sign.spread for sign in signs), default=0)
    floor = max((sign.floor + spread for sign in signs if sign.floor), default=0)
    fault = next(filter(None, (sign.fault for sign in signs)), randomness_fault(spread))
    if not fault and floor > NEGLIGIBLE and all(grade.score <= floor for grade in grades):
        fault = f"The scorer may ignore the candidate: rubbish scores {floor:.1f}, and none more."
    return Scorer(floor, spread, fault)


def _graded(played: ScoredEpisode) -> Iterator[tuple[Path, int, Probe]]:
    for case, result in played:
        for number, ended in enumerate(result.rounds, 1):
            if ended.grade and ended.grade.status == "ok":
                seen = min(100, max(0, ended.rank or 0))
                yield case.folder, number, Probe(f"round {number}", seen, ended.grade)


def _signs_in_outputs(played: ScoredEpisode, fewest_ties: int) -> Iterator[Scorer]:
    """One output with several scores, or several outputs with one."""
    by_output = defaultdict(list)
    for folder, number, trial in _graded(played):
        if files := sorted(filter(Path.is_file, outputs_of(folder, number).rglob("*"))):
            by_output[checksum_files(files)].append(trial)
    yield from (Scorer(spread=spread_of(trials)) for trials in by_output.values())
    scores = {trial.grade.score for trials in by_output.values() for trial in trials}
    scores |= {r.start.score for _, r in played if r.start and r.start.status == "ok"}
    if len(by_output) >= fewest_ties and len(scores) == 1 and 0 < (tie := scores.pop()) < 100:
        said = f"each of {len(by_output)} different outputs scores {tie:.1f}"
        yield Scorer(fault=f"The scorer may ignore the candidate: {said}.")


def _signs_in_candidates(played: ScoredEpisode) -> Iterator[Scorer]:
    """Where rubbish was never tried, the teacher may have handed some in."""
    for folder, number, trial in _graded(played):
        file, score = folder / "submissions" / f"round-{number}.py", trial.grade.score
        if file.is_file() and _is_no_program(read_text(file)):
            fault = f"The scorer rewards rubbish: a candidate that is no Python scores {score:.1f}."
            yield Scorer(score, fault=fault if score > HIGHEST_FLOOR else None)


def _is_no_program(text: str) -> bool:
    try:
        ast.literal_eval(text)  # Data, such as a table of settings.
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return not is_python(text)
    return False
