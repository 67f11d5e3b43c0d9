"""Measures a case's best candidates again, and grades its rounds."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from redraft_core.base.console import progress
from redraft_core.base.errors import Failure
from redraft_core.base.files import write_json
from redraft_core.store.events import Scored
from redraft_core.store.outcomes import Verdict
from redraft_tasks.families.repository.measuring import Measurer
from redraft_tasks.families.repository.noise import Comparison, Confirmation
from redraft_tasks.families.repository.stored import Start

EXACT_PAIRS = 3
MOST_TRIED = 3
"""Each candidate that is measured again adds to the chance of a false gain."""


def confirmation_file(case_folder: Path, round_number: int) -> Path:
    return case_folder / "submissions" / f"round-{round_number}-again.json"


def confirmation_of(case_folder: Path, round_number: int) -> Confirmation:
    path = confirmation_file(case_folder, round_number)
    return msgspec.json.decode(path.read_bytes() if path.exists() else b"{}", type=Confirmation)


class Grader:
    def __init__(
        self, measurer: Measurer, start: Start, case_folder: Path, rounds: Sequence[Scored]
    ) -> None:
        self._measurer, self._spec, self._start = measurer, measurer.spec, start
        self._folder, self._rounds = case_folder, rounds

    def verdict(self, points: float, value: float) -> Verdict:
        return Verdict("ok", min(100.0, max(0.0, points)), self._spec.metric, value)

    async def grade(self, number: int) -> Verdict:
        """To measure each round in full would cost too much."""
        spec, start, ended = self._spec, self._start, self._rounds[number - 1]
        best, value = await self._best_points(), ended.feedback.value or 0.0
        if (again := confirmation_of(self._folder, number)).is_done:
            return self._verdict_of(again)
        if not self._seems_better(ended):
            return self.verdict(0, value)
        if start.holdout is None:
            return self.verdict(min(ended.feedback.rank or 0, best), value)
        held = await self._measurer.measure(ended.candidate or "", start, is_holdout=True)
        if held.error:
            return Verdict("invalid_submission", 0.0, message=f"The holdout command {held.error}.")
        return self.verdict(spec.points(start.holdout, held.values[-1]), held.values[-1])

    def _seems_better(self, ended: Scored) -> bool:
        return self._spec.gain(self._start.value, ended.feedback.value or 0) > self._start.margin

    async def _best_points(self) -> float:
        """Of the winner, or if its gain does not hold, of a runner-up."""
        valid = {n: r for n, r in enumerate(self._rounds, 1) if r.feedback.rank is not None}
        ranked = sorted(valid, key=lambda number: -(valid[number].feedback.rank or 0))
        firsts = {valid[number].candidate: number for number in reversed(ranked)}
        for number in sorted(firsts.values(), key=ranked.index)[:MOST_TRIED]:
            # A machine that has slowed since the start was measured may be hiding a gain.
            may_be_better = (valid[number].feedback.rank or 0) > 0 or self._start.is_repeated
            if not (may_be_better if number == ranked[0] else self._seems_better(valid[number])):
                break
            if (again := await self._confirm(number)).is_gain(self._spec):
                return self._verdict_of(again).score
        return 0

    def _verdict_of(self, again: Confirmation) -> Verdict:
        last = again.holdout or again.run
        if last.error:
            return Verdict("invalid_submission", 0.0, message=f"Measured again, it {last.error}.")
        points = self._spec.points(*last.medians) if again.is_gain(self._spec) else 0
        return self.verdict(points, last.medians[1])

    async def _confirm(self, number: int) -> Confirmation:
        again = confirmation_of(self._folder, number)

        def save() -> None:
            write_json(confirmation_file(self._folder, number), again)

        if not again.is_done:
            await self._compare(number, again.run, False, save)
            if self._spec.holdout and not again.run.error:
                again.holdout = again.holdout or Comparison()
                await self._compare(number, again.holdout, True, save)
            again.is_done = True
            save()
        return again

    async def _compare(
        self, number: int, found: Comparison, is_holdout: bool, save: Callable[[], None]
    ) -> None:
        patch, repeats = self._rounds[number - 1].candidate or "", self._spec.repeats
        may_be_exact = is_holdout or len({*self._start.values}) == 1
        label = f"round {number} against the start" + (", held out" if is_holdout else "")
        with progress(label, repeats, len(found.start)) as advance:
            while len(found.start) < repeats and not found.error:
                if len(found.start) == EXACT_PAIRS and may_be_exact and found.is_exact:
                    break
                # By lot, so that going first or second favours neither.
                pair = {
                    own: await self._measurer.measure(own, self._start, is_holdout)
                    for own in random.sample(["", patch], 2)
                }
                if (before := pair[""]).error:
                    said = f"on the unchanged files, it {before.error}:\n{before.log}"
                    raise Failure("command", said)
                if (after := pair[patch]).error:
                    found.error, found.log = after.error, after.log
                else:
                    found.start.append(before.values[-1])
                    found.candidate.append(after.values[-1])
                save()
                advance()
