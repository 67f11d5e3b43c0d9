"""Runs many cases at once. The same call starts, resumes or extends a run."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from redraft_core.base.concurrency import for_each, raise_file_limit
from redraft_core.base.console import notify, progress
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import checksum, claim, mark_private, refuse_changes, write_json
from redraft_core.base.provenance import describe_machine
from redraft_core.chat.replies import Model, Usage
from redraft_core.chat.roles import AGENT, JUDGE
from redraft_core.costs.prices import RunPrices
from redraft_core.costs.spending import CapReached, SpendingMeter
from redraft_core.loop.loop import Loop
from redraft_core.loop.prompts import PROMPTS
from redraft_core.loop.task import Task
from redraft_core.models.identity import WEIGHTS, Server, Watched, changes
from redraft_core.models.origin import Origin
from redraft_core.models.replicas import one_case
from redraft_core.store.events import Failed, Regraded
from redraft_core.store.record import Record, replay, select
from redraft_core.store.run import (
    MANIFEST,
    REGRADED,
    RESULT,
    Case,
    Location,
    Manifest,
    Result,
    RoundResult,
    TaskEntry,
    cases,
    move_to,
    plan_manifest,
)
from redraft_core.store.skills import read_skills
from redraft_core.store.spent import Spent, by_round, on_judging
from redraft_tasks.settings import RunSettings

FAILURES_SHOWN = 3
START_GAP_SECONDS = 0.003
"""Cases that start together stay in step, and then all wait for this process at once."""


class Batch:
    """A run's cases. Making one writes nothing, and refuses a changed experiment.

    Tasks that are `derived` follow from other runs, and so may be dropped when those grow.
    """

    def __init__(
        self,
        tracks: Mapping[str, Sequence[Task]],
        settings: RunSettings,
        folder: Path,
        origin: Origin | None = None,
        derived: bool = False,
    ) -> None:
        self._derived = derived
        self.settings = settings
        self.folder = folder
        self.origin = origin
        self.servers: dict[str, Server] = {}
        """By role, once it is connected."""
        self.location: Location | None = None
        self._machine: dict[str, Any] | None = None
        """Where the cases are played, if that is not here."""
        self.skills = read_skills(settings.skill_folder)
        self.tasks: dict[TaskEntry, Task] = {}
        for track, tasks in tracks.items():
            for task in tasks:
                prompts = checksum([PROMPTS.checksum, task.prompts, self.skills])
                self.tasks[TaskEntry.of(track, task, prompts)] = task
        self.size = len(self.tasks) * settings.cases_per_task
        self.manifest = self._plan()

    def unfinished(self) -> list[Case]:
        return [
            case
            for case in cases(self.folder, self.manifest)
            if (result := case.result()) is None or result.status == "failed"
        ]

    def failed(self) -> set[Case]:
        return {case for case in self.unfinished() if case.result()}

    async def run(self, models: Mapping[str, Model], meter: SpendingMeter | None = None) -> None:
        """Run what is unfinished, failed cases included. Raises Failure if a cap stops that."""
        meter = meter or SpendingMeter(self.settings.spending_cap)
        with claim(self.folder, MANIFEST):
            self.manifest = self._plan()  # Another command may have got here first.
            is_new = not (self.folder / MANIFEST).exists()
            self._check_prices()
            meter.count(self.folder, self.settings)
            models = meter.metered(self.folder, self.settings, models)
            models = self.watched(models, self._save)
            if queue := self.unfinished():  # A machine that only reads a run has no part in it.
                move_to(self.manifest, self._machine or describe_machine(), is_new)
            self._save()
            if self.manifest.is_private:
                mark_private(self.folder)
            total, failed = self.size, 0
            left = len(queue)

            async def work(case: Case) -> None:
                nonlocal failed, left
                try:
                    result = await self.run_case(case, models)
                except CapReached:  # Raising would cancel the calls that are being paid for.
                    return
                left -= 1
                if result.status == "failed":
                    failed += 1
                    if failed <= FAILURES_SHOWN:
                        notify(f"Task {case.task.id} failed: {result.ending}")
                advance()

            label = " ".join(filter(None, [self.settings.model, self.settings.control, "cases"]))
            if self._derived:
                label += f" of {self.folder.parent.name}/{self.folder.name}".replace(" .", " ")
            at_once = min(self.settings.concurrency, len(queue))
            with raise_file_limit(at_once), progress(label, total, total - len(queue)) as advance:
                affordable = takewhile(lambda _: not meter.is_empty, queue)
                await for_each(affordable, work, at_once, START_GAP_SECONDS)
            self._finish()
            if left:
                meter.stop_if_empty()

    async def rebuild_results(self) -> None:
        """Those that are lost or damaged, from their records. No model may be needed to grade."""
        for case in self.unfinished():
            if not case.latest_result():
                state = replay(case.folder)[0]
                if state.ending and state.budget == case.budget:
                    await self.run_case(case, {})

    def watched(
        self, models: Mapping[str, Model], save: Callable[[], None] = lambda: None
    ) -> dict[str, Model]:
        """Refuses other models than those that began the run, now or in any later reply."""
        for role, server in self.servers.items():
            is_agents = self.settings.endpoints[role].base_url == self.settings.base_url
            if is_agents and self.origin and self.origin.weights:
                server.facts[WEIGHTS] = self.origin.weights
        refuse_changes(self.folder, self._exchanged(self.manifest))
        watched = dict(models)
        for role in models.keys() & self.servers.keys():
            facts = self.manifest.served.setdefault(role, {})
            watched[role] = Watched(role, models[role], self.servers[role], facts, save)
        return watched

    async def run_case(self, case: Case, models: Mapping[str, Model]) -> Result:
        with one_case():
            return await self._run_case(case, models)

    def _plan(self) -> Manifest:
        settings = self.settings.model_dump(mode="json")
        manifest = plan_manifest(
            self.folder, settings, list(self.tasks), self.origin, self._derived
        )
        grader = next(iter(self.tasks.values())).grader
        if (self.folder / MANIFEST).exists() and grader != manifest.grader:
            what = "the judge's prompt changed" if manifest.grader else "its scoring was corrected"
            note = f"After `redraft regrade {self.folder}`, it resumes."
            refuse_changes(self.folder, [what], note=note)
        manifest.location, manifest.grader = self.location, grader
        manifest.is_private = any(task.is_private for task in self.tasks.values())
        return manifest

    def _save(self) -> None:
        write_json(self.folder / MANIFEST, self.manifest)

    def _store(self, case: Case, result: Result) -> None:
        write_json(case.folder / RESULT, result)
        (case.folder / REGRADED).unlink(missing_ok=True)  # It knows nothing of newer rounds.

    def _finish(self) -> None:
        """Is called after the last case, while the folder is still claimed."""

    def _exchanged(self, run: Manifest) -> list[str]:
        return changes(run.served, {role: server.facts for role, server in self.servers.items()})

    async def _play(self, loop: Loop) -> None:
        await loop.run()

    def _open(self, case: Case, models: Mapping[str, Model]) -> Loop:
        case.refuse_links()
        record = Record(case.folder)
        if record.trajectory.grading != case.grading:
            record.append(Regraded(case.grading))
        settings = self.settings.model_copy(update={"rounds": (case.budget,)})
        task = self.tasks[case.task]
        return Loop(task, models, settings, record, self.skills, self._run_prices(), case.seed)

    def _run_prices(self) -> RunPrices:
        return RunPrices(self.settings, self.size, self.manifest.origin.serving)

    def _check_prices(self) -> None:
        roles = self.settings.endpoints.keys() - {JUDGE}
        some = Spent(dict.fromkeys(roles, Usage(1, 1)), bool(self.settings.search), 1, 1)
        if self.settings.max_cost and not (run_prices := self._run_prices()).of(some):
            lacking = (
                "; ".join(run_prices.lacking(some)) or "a price above 0, such as --gpu-hour-price"
            )
            raise UsageError(f"--max-cost needs {lacking}.")

    async def _run_case(self, case: Case, models: Mapping[str, Model]) -> Result:
        loop, before = self._open(case, models), case.latest_result()
        earlier = before if before and before.grading == case.grading else None
        state, rounds = loop.state, list(earlier.rounds) if earlier else []
        start = earlier.start if earlier else None

        async def grading() -> None:
            nonlocal start
            start = start or await loop.episode.grade_start()
            await grade_rounds(loop, rounds)

        try:
            if failure := await attempt(loop, partial(self._play, loop)):
                with suppress(CapReached):  # The rounds before a failure still count.
                    await attempt(loop, grading)
            else:
                failure = await attempt(loop, grading)
        finally:
            await loop.episode.close()
        settled_before = earlier.settled_budget if earlier else 0
        spent = by_round(state, loop.episode.searches(), self._run_prices().at_once)
        if before:  # Its rounds keep the concurrency that they had.
            spent[: len(before.rounds)] = before.spent[: len(before.rounds)]
        result = Result(
            status="failed" if failure else "done",
            ending=str(failure or state.ending),
            budget=state.budget,
            settled_budget=settled_before if failure else state.budget,
            rounds=rounds,
            replies_cut_off=sum(
                call.reply.cut_off for _, call in state.calls if call.role == AGENT
            ),
            replies_malformed=sum(turn.malformed for turns in state.contexts for turn in turns),
            tallies={**state.tallies, **loop.episode.tallies()},
            grading=case.grading,
            seconds=round(state.seconds, 3),
            spent=spent,
            judging=on_judging(state),
            start=start,
        )
        self._store(case, result)
        return result


async def attempt(loop: Loop, step: Callable[[], Awaitable[None]]) -> Failure | None:
    """Records and returns the step's failure, if it has one."""
    try:
        await step()
    except Failure as failure:
        loop.record.append(Failed(failure.party, failure.detail))
        return failure
    return None


async def grade_rounds(loop: Loop, graded: list[RoundResult], count: int | None = None) -> None:
    """Add to `graded` one by one, so that a failure keeps what was paid for."""
    played = loop.state.rounds
    for number, ended in enumerate(played[len(graded) : count], len(graded) + 1):
        rank, grade = ended.feedback.rank, None
        if rank is not None and ended.candidate is not None:
            grade = await loop.episode.grade(number, ended.candidate)
        graded.append(RoundResult(rank, grade, select(played[:number])))
