"""Probes a task's own scorer with the starting code and with rubbish, to find out if it is sound.

Each probe runs once per task and process, when a grade is first needed, which is after the loop.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.replies import Ask, Request
from redraft_core.loop.task import Task
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.outcomes import Verdict
from redraft_tasks.admission import Probe
from redraft_tasks.family import FLOOR, SCORER_FAULT, SPREAD
from redraft_tasks.workspace.workspace import SourceWorkspace

GARBAGE = "lorem, ipsum {dolor\n%% sit; nan amet\n"
RUBBISH = {
    "empty": "",
    "garbage": GARBAGE,
    "wild numbers": "-1 987654321987 0 -7 1e308\n" * 400,
    "nan": "nan\n",
}
NEGLIGIBLE, HIGHEST_FLOOR, WIDEST_SPREAD = 2, 50, 10
"""In points of the score from 0 to 100."""
T = TypeVar("T")


def spread_of(probes: Sequence[Probe]) -> float:
    sides = zip(*((probe.seen, probe.grade.score) for probe in probes), strict=True)
    return max((max(side) - min(side) for side in sides), default=0.0)


def randomness_fault(spread: float) -> str | None:
    if spread <= WIDEST_SPREAD:
        return None
    return f"The scorer is random: its scores for like output differ by {spread:.1f}."


async def no_model(role: str, request: Request) -> NoReturn:
    raise UsageError(f"The task needs a model as its {role}, and there is none here.")


class ProbedTask(Task, ABC):
    def __init__(self, start: str | None) -> None:
        self.start = start
        self.is_trusted = False
        """Admission has already probed its scorer, or the scorer is a benchmark's."""
        self._lock = asyncio.Lock()
        self._start_grade: Verdict | None = None
        self._rubbish: list[Probe] | None = None
        self.spread = 0.0
        self._has_rescored = self._has_warned = False

    @abstractmethod
    def open(self, folder: Path, ask: Ask) -> "ProbedEpisode": ...

    @abstractmethod
    async def try_output(self, subject: str, text: str) -> Probe:
        """Score `text` as if a candidate had produced it."""

    async def try_source(self, subject: str, source: str) -> Probe:
        async with Scratch() as folder:
            episode = self.open(folder, no_model)
            feedback = await episode.feedback(1, source)
            if feedback.rank is None:
                return Probe(subject, 0, Verdict("invalid_submission", 0.0, message=feedback.error))
            return Probe(subject, min(100, max(0, feedback.rank)), await episode.raw_grade(1))

    async def grade_start(self) -> Verdict | None:
        async with self._lock:
            if self.start and not self._start_grade:
                self._start_grade = (await self.try_source("the start", self.start)).grade
        return self._start_grade

    async def rubbish(self) -> list[Probe]:
        async with self._lock:
            if self._rubbish is None:
                probes = await self._try_rubbish()
                if any(probe.highest for probe in probes):
                    # The texts differ slightly, since a scorer may seed itself from its input.
                    texts = (GARBAGE.replace("amet", f"ame{letter}") for letter in "jqxz")
                    similar = [await self.try_output("garbage output", text) for text in texts]
                    probes, self.spread = probes + similar, spread_of(similar)
                self._rubbish = probes
        return self._rubbish

    async def with_findings(
        self, grade: Verdict, episode: "ProbedEpisode", round_number: int
    ) -> Verdict:
        """`grade`, with the faults that the probes found in its scorer."""
        probes = await self.rubbish()
        async with self._lock:  # A scorer may reject rubbish and still be random otherwise.
            if grade.score and not self._has_rescored:
                self.spread = max(self.spread, spread_of(await episode.rescore(round_number)))
                self._has_rescored = True
        floor = max(probe.grade.score for probe in probes)
        # Empty output may mean "use the defaults", which even a sound scorer can score well.
        top = max((t for t in probes if "empty" not in t.subject), key=lambda t: t.highest)
        fault = randomness_fault(self.spread)
        if not fault and top.highest > HIGHEST_FLOOR:
            fault = f"The scorer rewards rubbish: {top.subject} scores {top.highest:.1f}."
        if (fault or floor > NEGLIGIBLE) and not self._has_warned:
            self._has_warned = True
            note = f"Its scorer gives rubbish {floor:.1f}, and only what beats that is trained on."
            note = f"{fault} It gives no rows." if fault else note
            notify(f"Warning: task {self.info.id}: {note}")
        found = {FLOOR: floor, SPREAD: self.spread} | ({SCORER_FAULT: fault} if fault else {})
        return msgspec.structs.replace(grade, details=grade.details | found)

    async def _try_rubbish(self) -> list[Probe]:
        return [await self.try_output(f"{name} output", text) for name, text in RUBBISH.items()]


class ProbedEpisode(SourceWorkspace, ABC):
    _task: ProbedTask

    @abstractmethod
    async def raw_grade(self, round_number: int) -> Verdict: ...

    async def rescore(self, round_number: int) -> list[Probe]:
        """Score that round's output a few more times, if it was kept."""
        return []

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        task, grade = self._task, await self.raw_grade(round_number)
        return grade if task.is_trusted else await task.with_findings(grade, self, round_number)

    async def grade_start(self) -> Verdict | None:
        return await self._task.grade_start()


def read_saved(path: Path, kind: type[T]) -> T:
    """A result that `feedback` saved for the grade."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError):
        raise Failure("judge", f"{path} is gone or damaged") from None
