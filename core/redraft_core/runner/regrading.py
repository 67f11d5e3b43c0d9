"""Grades a run's candidates again, without the agent."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec import structs

from redraft_core.base.errors import UsageError
from redraft_core.base.files import differences, write_json
from redraft_core.chat.replies import Model
from redraft_core.chat.roles import JUDGE
from redraft_core.loop.loop import Loop
from redraft_core.models.identity import changes
from redraft_core.models.settings import TokenPrices
from redraft_core.runner.batch import Batch, attempt, grade_rounds
from redraft_core.settings.traits import defining
from redraft_core.store.events import Regraded
from redraft_core.store.outcomes import JUDGE_FAILURE
from redraft_core.store.record import Record, replay
from redraft_core.store.run import (
    MANIFEST,
    REGRADED,
    Case,
    Change,
    Manifest,
    Regrade,
    Result,
    RoundResult,
    cases,
    now,
    read_manifest,
)
from redraft_core.store.spent import on_judging

_JUDGING = {"roles", "judge_prompt_file", "data_path", "spending_cap", *TokenPrices.model_fields}


def settings_to_regrade(run: Manifest) -> dict[str, Any]:
    return run.settings | (run.pending.settings if run.pending else {})


class Regrading(Batch):
    """With the same judge, it first finishes what that judge has left undone.

    A new grading is kept beside the standing one, and replaces it only when it is complete.
    """

    is_repeat: bool
    """This very judge has already graded every case."""
    _standing: Manifest

    @property
    def is_pending(self) -> bool:
        return self.manifest.grading != self._standing.grading

    def unfinished(self) -> list[Case]:
        return list(filter(self._awaits, cases(self.folder, self.manifest)))

    def _plan(self) -> Manifest:
        self._standing, run = read_manifest(self.folder), read_manifest(self.folder)
        self._machine = run.machine  # No case is played here.
        self._take_on_tasks(run)
        grader = next(iter(self.tasks.values())).grader
        judging = self.settings.model_dump(mode="json", include=_JUDGING)
        checksums = {task.id: task.checksum for task in self.tasks}
        judge = self.servers[JUDGE].facts if JUDGE in self.servers else {}

        def changed_since(old: Regrade) -> list[str]:
            found = differences(defining(old.settings), defining(old.settings | judging))
            found += [
                f"the reference answer of task {name}"
                for name, was in old.checksums.items()
                if checksums.get(name, was) != was
            ]
            found += ["the judge's prompt or the rule of matching"] * (grader != old.grader)
            return found + changes({JUDGE: old.judge}, {JUDGE: judge})

        changed, pending = changed_since(_as_regrade(run)), run.pending
        is_done = not any(map(_awaits_the_judge, cases(self.folder, run)))
        self.is_repeat = is_done and not changed and not pending
        if pending and not changed_since(pending):
            run.grading, run.served[JUDGE] = pending.grading, pending.judge
        elif changed or is_done:
            run.grading = (pending or run).grading + 1
            run.served.pop(JUDGE, None)
        if run.grading != self._standing.grading:
            run.changes.append(Change(now(), ["regraded", *changed]))
            run.pending = None
        run.settings, run.grader, run.tasks = run.settings | judging, grader, list(self.tasks)
        return run

    def _take_on_tasks(self, run: Manifest) -> None:
        """Only a reference answer may have been corrected, since no agent ever saw it."""
        current = {task.id: task for task in self.tasks.values()}
        self.tasks = {}
        for entry in run.tasks:
            task = current.get(entry.id)
            if task is None or task.source != entry.source:
                raise UsageError(f"Task {entry.id} is not what the run had. Check --data-path.")
            if task.checksum != entry.checksum and not task.must_answer:
                raise UsageError(f"The data of task {entry.id} is not what the run had.")
            updated = structs.replace(entry, checksum=task.checksum, is_scored=task.is_scored)
            self.tasks[updated] = task

    def _save(self) -> None:
        if self.is_pending:
            self._standing.pending = _as_regrade(self.manifest)
        write_json(self.folder / MANIFEST, self._standing if self.is_pending else self.manifest)

    def _store(self, case: Case, result: Result) -> None:
        if self.is_pending:
            write_json(case.folder / REGRADED, result)
        else:
            super()._store(case, result)

    def _finish(self) -> None:
        if not self.is_pending or any(map(self._would_lose, self.unfinished())):
            return
        self._standing = self.manifest
        self._save()  # From here on, readers take the new results under either name.
        for case in cases(self.folder, self.manifest):
            self._settle(case)

    def _settle(self, case: Case) -> None:
        """Gives a result of the standing grading its lasting name."""
        standing = structs.replace(case, grading=self._standing.grading)
        if result := standing.regraded_result():
            super()._store(case, result)

    def _awaits(self, case: Case) -> bool:
        return _awaits_the_judge(case) or (self.is_pending and _lacks_a_verdict(case))

    def _would_lose(self, case: Case) -> bool:
        """A case on which both judges failed does not hold the new grading up."""
        standing = structs.replace(case, grading=self._standing.grading)
        return not (case.stored_result() and self._awaits(standing))

    async def _play(self, loop: Loop) -> None:
        """The agent takes no step."""

    async def _run_case(self, case: Case, models: Mapping[str, Model]) -> Result:
        case.refuse_links()
        self._settle(case)  # A kill may have left it under the name that is needed now.
        if self.is_pending and _lacks_a_verdict(case):  # Or its rounds would count as graded.
            Record(case.folder).append(Regraded(case.grading))
            (case.folder / REGRADED).unlink()
        earlier = case.latest_result()
        if earlier is None or replay(case.folder)[0].ending:
            return await super()._run_case(case, models)
        # It was cut off or failed in mid-run, so only the rounds that its result knows are graded.
        rounds: list[RoundResult] = []
        known = len(earlier.spent if earlier.status == "failed" else earlier.rounds)
        loop = self._open(case, models)
        try:
            if failure := await attempt(loop, partial(grade_rounds, loop, rounds, known)):
                return structs.replace(earlier, status="failed", ending=str(failure))
        finally:
            await loop.episode.close()
        judging = on_judging(loop.state)
        result = structs.replace(earlier, rounds=rounds, grading=case.grading, judging=judging)
        self._store(case, result)
        return result


def _as_regrade(run: Manifest) -> Regrade:
    settings = {key: value for key, value in run.settings.items() if key in _JUDGING}
    checksums = {task.id: task.checksum for task in run.tasks}
    return Regrade(run.grading, run.grader, settings, run.served.get(JUDGE, {}), checksums)


def _lacks_a_verdict(case: Case) -> bool:
    result = case.stored_result()
    return bool(result and any(r.grade and JUDGE_FAILURE in r.grade.details for r in result.rounds))


def _awaits_the_judge(case: Case) -> bool:
    if (result := case.latest_result()) is None:
        return replay(case.folder)[0].ending is not None
    return result.grading != case.grading or result.ending.startswith(f"{JUDGE}:")
