"""Grades a run's candidates again, without the agent."""

from pathlib import Path

from redraft_core.batch import Batch
from redraft_core.errors import Failure, UsageError
from redraft_core.files import differences
from redraft_core.loop import Loop
from redraft_core.record import EVENTS
from redraft_core.run import Case, Change, Manifest, cases, now, read_manifest
from redraft_core.settings import AGENT, JUDGE, defining


class Regrading(Batch):
    """With the same judge, it first finishes what that judge has left undone."""

    def unfinished(self) -> list[Case]:
        return [case for case in super().unfinished() if (case.folder / EVENTS).exists()]

    def _plan(self) -> Manifest:
        run = read_manifest(self.folder)
        current = {(entry.id, entry.checksum): task for entry, task in self.tasks.items()}
        for entry in run.tasks:
            if (entry.id, entry.checksum) not in current:
                raise UsageError(f"The data of task {entry.id} is not what the run had.")
        self.tasks = {entry: current[entry.id, entry.checksum] for entry in run.tasks}
        given = self.settings.model_dump(mode="json")
        judging = {
            "roles": run.settings["roles"]
            | {k: v for k, v in given["roles"].items() if k == JUDGE},
            "judge_prompt_file": given["judge_prompt_file"],
        }
        changed = differences(defining(run.settings), defining(run.settings | judging))
        grader = next(iter(self.tasks.values())).grader
        if changed or grader != run.grader or not _awaits_the_judge(self.folder, run):
            run.grading += 1
            run.changes.append(Change(now(), ["regraded", *changed]))
        run.settings, run.grader = run.settings | judging, grader
        return run

    async def _play(self, loop: Loop) -> None:
        if loop.state.ending is None:
            raise Failure(AGENT, "the case has not ended; `redraft eval` goes on with it")


def _awaits_the_judge(folder: Path, run: Manifest) -> bool:
    started = (case for case in cases(folder, run) if (case.folder / EVENTS).exists())
    results = (case.stored_result() for case in started)
    return any(result is None or result.ending.startswith(f"{JUDGE}:") for result in results)
