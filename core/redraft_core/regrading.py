"""Grades a run's candidates again, without the agent."""

from collections.abc import Mapping
from functools import partial

from msgspec import structs

from redraft_core.batch import Batch, attempt, grade_rounds
from redraft_core.errors import UsageError
from redraft_core.files import differences, write_json
from redraft_core.loop import Loop
from redraft_core.protocols import Model
from redraft_core.record import replay
from redraft_core.run import (
    RESULT,
    Case,
    Change,
    Manifest,
    Result,
    RoundResult,
    cases,
    now,
    read_manifest,
)
from redraft_core.settings import JUDGE, TokenPrices, defining
from redraft_core.spent import on_judging


class Regrading(Batch):
    """With the same judge, it first finishes what that judge has left undone."""

    is_repeat: bool
    """This very judge has already graded every case."""

    def unfinished(self) -> list[Case]:
        return list(filter(_awaits_the_judge, cases(self.folder, self.manifest)))

    def _plan(self) -> Manifest:
        run = read_manifest(self.folder)
        self._machine = run.machine  # No case is played here.
        corrected = self._take_on_tasks(run)
        kept = {
            "roles",
            "judge_prompt_file",
            "data_path",
            "spending_cap",
            *TokenPrices.model_fields,
        }
        judging = self.settings.model_dump(mode="json", include=kept)
        changed = differences(defining(run.settings), defining(run.settings | judging))
        changed += [f"the reference answer of task {name}" for name in corrected]
        changed += self._exchanged(run)
        grader = next(iter(self.tasks.values())).grader
        is_done = not any(map(_awaits_the_judge, cases(self.folder, run)))
        self.is_repeat = is_done and not changed and grader == run.grader
        if changed or grader != run.grader or is_done:
            run.grading += 1
            run.served.pop(JUDGE, None)
            run.changes.append(Change(now(), ["regraded", *changed]))
        run.settings, run.grader = run.settings | judging, grader
        return run

    def _take_on_tasks(self, run: Manifest) -> list[str]:
        """Returns those whose reference answer was corrected, which no agent ever saw."""
        current = {task.id: task for task in self.tasks.values()}
        self.tasks, corrected = {}, []
        for entry in run.tasks:
            task = current.get(entry.id)
            if task is None or task.source != entry.source:
                raise UsageError(f"Task {entry.id} is not what the run had. Check --data-path.")
            if task.checksum != entry.checksum:
                if not task.must_answer:
                    raise UsageError(f"The data of task {entry.id} is not what the run had.")
                corrected.append(entry.id)
            updated = structs.replace(entry, checksum=task.checksum, is_scored=task.is_scored)
            self.tasks[updated] = task
        run.tasks = list(self.tasks)
        return corrected

    async def _play(self, loop: Loop) -> None:
        """The agent takes no step."""

    async def _run_case(self, case: Case, models: Mapping[str, Model]) -> Result:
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
        write_json(case.folder / RESULT, result)
        return result


def _awaits_the_judge(case: Case) -> bool:
    if (result := case.latest_result()) is None:
        return replay(case.folder)[0].ending is not None
    return result.grading != case.grading or result.ending.startswith(f"{JUDGE}:")
