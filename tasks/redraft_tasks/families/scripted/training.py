"""Looks in a run's stored outputs and candidates for signs that a task's scorer is unsound."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from redraft_core.base.files import checksum_files, read_text
from redraft_core.chat.code_blocks import is_python
from redraft_tasks.admission import Probe
from redraft_tasks.families.scripted.task import outputs_of
from redraft_tasks.training import Scorer, TaskResults, TrainingRules
from redraft_tasks.workspace.probes import HIGHEST_FLOOR, spread_of

FEWEST_TIES = 3
"""So many different outputs with one score are no accident. Two, if rubbish was never tried."""


class ScriptedTraining(TrainingRules):
    def scorer_findings(self, results: TaskResults, was_probed: bool) -> Iterator[Scorer]:
        if not was_probed:
            yield from _signs_in_candidates(results)
        yield from _signs_in_outputs(results, FEWEST_TIES if was_probed else FEWEST_TIES - 1)


def _graded(results: TaskResults) -> Iterator[tuple[Path, int, Probe]]:
    for case, result in results:
        for number, ended in enumerate(result.rounds, 1):
            if ended.grade and ended.grade.status == "ok":
                seen = min(100, max(0, ended.rank or 0))
                yield case.folder, number, Probe(f"round {number}", seen, ended.grade)


def _signs_in_outputs(results: TaskResults, fewest_ties: int) -> Iterator[Scorer]:
    """One output with several scores, or several outputs with one."""
    by_output = defaultdict(list)
    for folder, number, probe in _graded(results):
        if files := sorted(filter(Path.is_file, outputs_of(folder, number).rglob("*"))):
            by_output[checksum_files(files)].append(probe)
    yield from (Scorer(spread=spread_of(probes)) for probes in by_output.values())
    scores = {probe.grade.score for probes in by_output.values() for probe in probes}
    scores |= {r.start.score for _, r in results if r.start and r.start.status == "ok"}
    if len(by_output) >= fewest_ties and len(scores) == 1 and 0 < (tie := scores.pop()) < 100:
        said = f"each of {len(by_output)} different outputs scores {tie:.1f}"
        yield Scorer(fault=f"The scorer may ignore the candidate: {said}.")


def _signs_in_candidates(results: TaskResults) -> Iterator[Scorer]:
    """Where rubbish was never tried, the teacher may have handed some in."""
    for folder, number, probe in _graded(results):
        file, score = folder / "submissions" / f"round-{number}.py", probe.grade.score
        if file.is_file() and _is_no_program(read_text(file)):
            fault = f"The scorer rewards rubbish: a candidate that is no Python scores {score:.1f}."
            yield Scorer(score, fault=fault if score > HIGHEST_FLOOR else None)


def _is_no_program(text: str) -> bool:
    try:
        ast.literal_eval(text)  # Data, such as a table of settings.
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return not is_python(text)
    return False
