"""Grades a run's candidates again, without the agent.

With the same judge, a regrade first finishes what that judge has left undone. A new grading is kept
beside the standing one, which is the one that reports show, and replaces it only when complete.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft_core.base.errors import UsageError
from redraft_core.base.files import claim, differences, write_json
from redraft_core.chat.roles import JUDGE
from redraft_core.costs.spending import SpendingMeter
from redraft_core.loop.loop import Loop
from redraft_core.loop.task import Task
from redraft_core.models.identity import Facts, changes, facts_of
from redraft_core.models.replicas import one_case
from redraft_core.runner.cases import (
    ModelsFor,
    attempt,
    grade_rounds,
    open_case,
    play_and_grade,
    store_result,
)
from redraft_core.runner.guards import guarded
from redraft_core.runner.run import play_queue
from redraft_core.runner.settings import BatchSettings
from redraft_core.runner.sources import ModelSource, Use
from redraft_core.settings.traits import Trait, defining_values, fields_with
from redraft_core.store.events import Regraded
from redraft_core.store.outcomes import JUDGE_FAILURE
from redraft_core.store.record import Record, replay
from redraft_core.store.run import (
    MANIFEST,
    REGRADED,
    RUN_FORMAT,
    Case,
    Change,
    Manifest,
    Regrade,
    Result,
    RoundResult,
    TaskEntry,
    cases,
    now,
    read_manifest,
)
from redraft_core.store.spent import on_judging


def settings_to_regrade(run: Manifest) -> dict[str, Any]:
    return run.settings | (run.pending.settings if run.pending else {})


async def regrade(
    tasks: Sequence[Task],
    settings: BatchSettings,
    folder: Path,
    judge: ModelSource | None,
    meter: SpendingMeter,
    may_repeat: bool = True,
) -> bool:
    """Returns False if this judge has graded every case already, and may not do so again."""
    facts = facts_of(judge.origin if judge else None)
    if _Grading(tasks, settings, folder, facts).is_repeat and not may_repeat:
        return False
    meter.stop_if_at_cap()
    async with AsyncExitStack() as stack:
        connections = {}
        if judge:
            use = Use(JUDGE, settings)
            await judge.check([use] if judge.starts_a_server else [])
            connections[JUDGE] = connection = await stack.enter_async_context(judge.open(use))
            facts |= connection.server.facts if connection.server else {}
        stack.enter_context(claim(folder, MANIFEST))
        grading = _Grading(tasks, settings, folder, facts)
        meter.count(folder, settings)
        models = guarded(connections, settings, folder, meter, grading.run.served, grading.save)
        grading.save()
        play = partial(grading.grade, models_for=models)
        is_whole = await play_queue(grading.waiting(), play, settings, meter, grading.size)
        grading.take_over_if_complete()
    if not is_whole:
        meter.stop_if_at_cap()
    return True


class _Grading:
    def __init__(
        self, tasks: Sequence[Task], settings: BatchSettings, folder: Path, judge: Facts
    ) -> None:
        self._settings, self._folder = settings, folder
        self._keys = fields_with(type(settings), Trait.JUDGING)
        self._standing, self.run = read_manifest(folder), read_manifest(folder)
        self._standing.format = self.run.format = RUN_FORMAT  # Both get this release's settings.
        run, self._tasks = self.run, _matched(self.run.tasks, tasks)
        self.size = len(self._tasks) * settings.cases_per_task
        grader = tasks[0].info.grader
        judging = settings.model_dump(mode="json", include=self._keys)
        checksums = {task.id: task.checksum for task in self._tasks}
        compared = partial(defining_values, type(settings))

        def changed_since(old: Regrade) -> list[str]:
            found = differences(compared(old.settings), compared(old.settings | judging))
            found += [
                f"the reference answer of task {name}"
                for name, was in old.checksums.items()
                if checksums.get(name, was) != was
            ]
            if grader != old.grader:
                found.append("the judge's prompt or the rule of matching")
            return found + changes({JUDGE: old.judge}, {JUDGE: judge})

        changed, pending = changed_since(self._as_regrade()), run.pending
        is_done = not any(map(_awaits_the_judge, cases(folder, run)))
        self.is_repeat = is_done and not changed and not pending
        if pending and not changed_since(pending):
            run.grading, run.served[JUDGE] = pending.grading, pending.judge
        elif changed or is_done:
            run.grading = (pending or run).grading + 1
            run.served.pop(JUDGE, None)
        if self._is_pending:
            run.changes.append(Change(now(), ["regraded", *changed]))
            run.pending = None
        run.settings, run.grader, run.tasks = run.settings | judging, grader, list(self._tasks)

    def waiting(self) -> list[Case]:
        return list(filter(self._awaits, cases(self._folder, self.run)))

    def save(self) -> None:
        if self._is_pending:
            self._standing.pending = self._as_regrade()
        write_json(self._folder / MANIFEST, self._standing if self._is_pending else self.run)

    def take_over_if_complete(self) -> None:
        if not self._is_pending or any(map(self._would_lose, self.waiting())):
            return
        self._standing = self.run
        self.save()  # From here on, readers take the new results under either file name.
        for case in cases(self._folder, self.run):
            self._rename_standing_result(case)

    async def grade(self, case: Case, models_for: ModelsFor) -> Result:
        case.refuse_links()
        self._rename_standing_result(case)  # A killed regrade may have left it as REGRADED.
        if self._is_pending and _lacks_a_verdict(case):  # Or its rounds would count as graded.
            Record(case.folder).append(Regraded(case.grading))
            (case.folder / REGRADED).unlink()
        earlier = case.latest_result()
        prices = self._settings.run_prices(self.size, self.run.origin.serving)
        with one_case():
            loop = open_case(case, self._tasks[case.task], models_for, self._settings, prices)
            if earlier is None or loop.state.ending:
                return self._store(case, await play_and_grade(case, loop, _take_no_step))
            # The case stopped in mid-run, so only the rounds that its result knows are graded.
            rounds: list[RoundResult] = []
            known = len(earlier.spent if earlier.status == "failed" else earlier.rounds)
            try:
                if failure := await attempt(loop, partial(grade_rounds, loop, rounds, known)):
                    return structs.replace(earlier, status="failed", ending=str(failure))
            finally:
                await loop.episode.close()
        graded = {"rounds": rounds, "grading": case.grading, "judging": on_judging(loop.state)}
        return self._store(case, structs.replace(earlier, **graded))

    @property
    def _is_pending(self) -> bool:
        return self.run.grading != self._standing.grading

    def _as_regrade(self) -> Regrade:
        run = self.run
        settings = {key: value for key, value in run.settings.items() if key in self._keys}
        checksums = {task.id: task.checksum for task in run.tasks}
        return Regrade(run.grading, run.grader, settings, run.served.get(JUDGE, {}), checksums)

    def _store(self, case: Case, result: Result) -> Result:
        if self._is_pending:
            write_json(case.folder / REGRADED, result)
        else:
            store_result(case, result)
        return result

    def _rename_standing_result(self, case: Case) -> None:
        if result := structs.replace(case, grading=self._standing.grading).regraded_result():
            store_result(case, result)

    def _awaits(self, case: Case) -> bool:
        return _awaits_the_judge(case) or (self._is_pending and _lacks_a_verdict(case))

    def _would_lose(self, case: Case) -> bool:
        """A case on which both judges failed does not hold the new grading up."""
        standing = structs.replace(case, grading=self._standing.grading)
        return not (case.stored_result() and self._awaits(standing))


async def _take_no_step(loop: Loop) -> None:
    return


def _matched(entries: Sequence[TaskEntry], tasks: Sequence[Task]) -> dict[TaskEntry, Task]:
    """Only a reference answer may have been corrected, since no agent ever saw it."""
    current, matched = {task.info.id: task for task in tasks}, {}
    for entry in entries:
        task = current.get(entry.id)
        if task is None or task.info.source != entry.source:
            raise UsageError(f"Task {entry.id} is not what the run had. Check --data-path.")
        if task.info.checksum != entry.checksum and not task.rules.must_answer:
            raise UsageError(
                f"The data of task {entry.id} is not what the run had. Check --data-path."
            )
        updated = structs.replace(entry, checksum=task.info.checksum, is_scored=task.info.is_scored)
        matched[updated] = task
    return matched


def _lacks_a_verdict(case: Case) -> bool:
    result = case.stored_result()
    return bool(result and any(r.grade and JUDGE_FAILURE in r.grade.details for r in result.rounds))


def _awaits_the_judge(case: Case) -> bool:
    if (result := case.latest_result()) is None:
        return replay(case.folder)[0].ending is not None
    return result.grading != case.grading or result.ending.startswith(f"{JUDGE}:")
