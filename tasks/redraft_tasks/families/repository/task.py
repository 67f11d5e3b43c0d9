"""A folder's task in the loop. The candidate is the patch from the start to the workspace."""

import asyncio
import re
import stat
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from redraft_core.base.files import checksum, write_json, write_whole
from redraft_core.chat.messages import shorten, text_tool
from redraft_core.chat.replies import Ask
from redraft_core.loop.task import BadCall, RoundRules, Task, TaskInfo
from redraft_core.store.outcomes import Calibration, Feedback, Verdict
from redraft_core.store.record import Trajectory, select
from redraft_tasks.families.repository import kinds
from redraft_tasks.families.repository.brief import OWN, brief_of
from redraft_tasks.families.repository.git import GitError
from redraft_tasks.families.repository.measuring import Measurer
from redraft_tasks.families.repository.noise import Confirmation, noise_of
from redraft_tasks.families.repository.prompts import PROMPTS
from redraft_tasks.families.repository.replies import make_changes
from redraft_tasks.families.repository.stored import Start
from redraft_tasks.workspace import workspace
from redraft_tasks.workspace.workspace import TOOLS, Workspace

MOST_FILES, MOST_MIB, LONGEST_LOG = 1000, 32, 3000
NOISY_RUNS, QUICK_SECONDS = 3, 20
"""A round measures a noisy command several times, if it is quick."""
MARGIN = 2
"""In units of the noise. A round's figure that is this near the start's tells nothing."""


def confirmation_of(case_folder: Path, round_number: int) -> Confirmation | None:
    path = _confirmation_file(case_folder, round_number)
    return msgspec.json.decode(path.read_bytes(), type=Confirmation) if path.exists() else None


def _confirmation_file(case_folder: Path, round_number: int) -> Path:
    return case_folder / "submissions" / f"round-{round_number}-again.json"


class RepositoryTask(Task):
    def __init__(self, name: str, measurer: Measurer, start: Start) -> None:
        spec = measurer.spec
        self.measurer, self.start = measurer, start
        self.margin = MARGIN * noise_of(start.values)
        self.is_repeated = len({*start.values}) > 1 and start.seconds < QUICK_SECONDS
        self.info = TaskInfo(
            name,
            "repository",
            source=name,
            checksum=checksum([spec, measurer.snapshot, start]),
            prompts=checksum([PROMPTS.checksum, workspace.PROMPTS.checksum]),
            image=measurer.resources.image,
            feedback_is_grade=not spec.holdout,
            calibration=Calibration(0, abs(spec.points(start.value, start.value + self.margin))),
        )
        editable = sorted(filter(measurer.protection.may_change, measurer.files))
        code = list(filter(kinds.is_code, editable)) or editable
        self.only_file = code[0] if len(code) == 1 else None
        self.brief = brief_of(measurer, start, editable)
        self.tools, self.submit = TOOLS, text_tool("submit", PROMPTS("submit_tool"))
        self.rules = RoundRules(suffix=".patch")

    def open(self, folder: Path, ask: Ask) -> "RepositoryEpisode":
        return RepositoryEpisode(self, folder)


class RepositoryEpisode(Workspace):
    def __init__(self, task: RepositoryTask, folder: Path) -> None:
        super().__init__(task.measurer.resources, folder)
        self._task, self._measurer, self._case_folder = task, task.measurer, folder
        self._spec, self._start = task.measurer.spec, task.start
        self._copy = task.measurer.copy_in(self._folder)
        access = task.measurer.access(self._folder)
        own = {f"{OWN}/start": task.measurer.original, f"{OWN}/submissions": self._visible}
        self._access = replace(access, read_only={**access.read_only, **own})
        self._left_out: list[str] = []

    def attach(self, trajectory: Trajectory, seed: int) -> None:
        self._state = trajectory

    async def opening(self) -> None:
        await asyncio.to_thread(self._copy.restore)

    async def reset(self) -> None:
        for candidate in self._visible.iterdir():
            candidate.unlink()

    async def candidate(self, arguments: dict[str, Any]) -> str:
        return await asyncio.to_thread(self._patch)

    async def candidate_in(self, reply: str, cut_off: bool, program: str | None) -> str | None:
        if cut_off:  # Another file may have been about to follow.
            raise BadCall(PROMPTS("cut_off"))
        await asyncio.to_thread(self._copy.restore)
        made = make_changes(reply, self._folder, self._measurer.git, self._task.only_file)
        return await self.candidate({}) if made else None

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        if self._resources.settings.actions != "tools":
            return None
        try:
            patch = await self.candidate({})
        except BadCall:
            return None
        return None if patch in ("", *(ended.candidate for ended in self._state.rounds)) else patch

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        spec, start, measurer = self._spec, self._start, self._measurer
        facts: dict[str, Any] = {"left_out": kinds.some_of(self._left_out, 10), "changed": ""}
        if not candidate:
            text = PROMPTS("feedback", error=PROMPTS("no_change"), log="", **facts)
            return Feedback(text, error=PROMPTS("no_change"))
        write_whole(kept := self._kept / f"round-{round_number}.patch", candidate.encode())
        self._show(kept, round_number)
        facts["changed"] = kinds.some_of(measurer.git.changes(candidate, measurer.snapshot.prefix))
        values = []
        for _ in range(NOISY_RUNS if self._task.is_repeated else 1):
            measured = await measurer.measure(candidate, start)
            facts["log"] = shorten(measured.log, LONGEST_LOG, head_share=0.25)
            if measured.error:
                error = f"The command {measured.error}."
                gist = re.sub(r"\d+", "", " ".join(measured.log.splitlines()[-2:]))
                text = PROMPTS("feedback", error=error, **facts)
                return Feedback(text, error=f"{error} {gist}"[:300])
            values.append(measured.values[-1])
        value = median(values)
        facts |= {"value": value, "start": start.value, "gain": spec.gain(start.value, value)}
        text = PROMPTS(
            "feedback", error=None, metric=spec.metric, margin=self._task.margin, **facts
        )
        return Feedback(text, spec.points(start.value, value), metric=spec.metric, value=value)

    def start_feedback(self) -> Feedback:
        return Feedback("", 0, metric=self._spec.metric, value=self._start.value)

    async def grade_start(self) -> Verdict:
        start = self._start
        return self._verdict(0, start.value if start.holdout is None else start.holdout)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        """The winner is measured in full. To do so for each round would cost too much."""
        spec, start, rounds = self._spec, self._start, self._state.rounds
        feedback, winner = rounds[round_number - 1].feedback, select(rounds) or round_number
        value, points = feedback.value or 0.0, feedback.rank or 0.0
        # A machine that has slowed since the start was measured may be hiding a gain.
        if round_number == winner and (points > 0 or self._task.is_repeated):
            return await self._grade_winner(winner)
        if spec.gain(start.value, value) <= self._task.margin:
            return self._verdict(0, value)
        if start.holdout is None:
            return self._verdict(min(points, (await self._grade_winner(winner)).score), value)
        held = await self._measurer.measure(candidate, start, is_holdout=True)
        if held.error:
            return Verdict("invalid_submission", 0.0, message=f"The holdout command {held.error}.")
        return self._verdict(spec.points(start.holdout, held.values[-1]), held.values[-1])

    async def _grade_winner(self, number: int) -> Verdict:
        spec, patch = self._spec, self._state.rounds[number - 1].candidate or ""
        if not (again := confirmation_of(self._case_folder, number)):
            again = Confirmation(await self._measurer.compare(patch, self._start, False))
            if spec.holdout and not again.run.error:
                again.holdout = await self._measurer.compare(patch, self._start, True)
            write_json(_confirmation_file(self._case_folder, number), again)
        last = again.holdout or again.run
        if last.error:
            return Verdict("invalid_submission", 0.0, message=f"Measured again, it {last.error}.")
        points = spec.points(*last.medians) if again.is_gain(spec) else 0
        return self._verdict(points, last.medians[1])

    def _verdict(self, points: float, value: float) -> Verdict:
        return Verdict("ok", min(100.0, max(0.0, points)), self._spec.metric, value)

    def _patch(self) -> str:
        measurer, changes = self._measurer, self._copy.changes()
        kept, self._left_out = list[str](), []
        try:
            for name in self._meant(list(changes)):
                is_plain = not (facts := changes[name]) or stat.S_ISREG(facts.st_mode)
                is_allowed = is_plain and measurer.protection.may_change(name)
                (kept if is_allowed else self._left_out).append(name)
            new = {name: facts.st_size for name in kept if (facts := changes[name])}
            if len(kept) > MOST_FILES or sum(new.values()) > MOST_MIB * 2**20:
                raise BadCall(PROMPTS("too_large", files=MOST_FILES, mib=MOST_MIB))
            before = measurer.original, [name for name in kept if name in measurer.files]
            return measurer.git.diff(before, (self._folder, [*new]), measurer.snapshot.prefix)
        except GitError as error:
            raise BadCall(PROMPTS("unreadable", error=str(error)[:300])) from None

    def _meant(self, names: list[str]) -> list[str]:
        """Without what running and building the project has left behind."""
        measurer, written = self._measurer, set(self._start.written)
        elsewhere = {OWN, *self._access.read_only, *measurer.snapshot.emptied}
        names = [n for n in names if not (kinds.is_within(n, elsewhere) or kinds.is_cache(n))]
        new = {name for name in names if name not in measurer.files}
        products = measurer.git.would_ignore(measurer.original, new)
        products |= {name for name in new if kinds.is_binary_product(self._folder / name)}
        products |= {name for name in new if ".git" in name.split("/") or not name.isprintable()}
        products |= {name for name in written if name in new or not kinds.is_code(name)}
        return [name for name in names if name not in products]
