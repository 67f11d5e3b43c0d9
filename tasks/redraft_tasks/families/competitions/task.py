"""An MLE-bench competition in the loop. The agent learns only whether its file is valid."""

import asyncio
import sys
from pathlib import Path
from typing import Any

import msgspec

from redraft_core.base.errors import Failure
from redraft_core.base.files import checksum, checksum_files, read_text
from redraft_core.chat.messages import shorten, text_tool
from redraft_core.chat.replies import Ask
from redraft_core.loop.task import BadCall, Task, TaskInfo
from redraft_core.sandbox.base import MIB
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_graders.mle.official import Competition, Mlebench
from redraft_graders.mle.submission import read_rows
from redraft_tasks.families.competitions.lite import LEAKS
from redraft_tasks.family import COMPETITION
from redraft_tasks.workspace.workspace import PROMPTS, TOOLS, Workspace, WorkspaceResources

SUBMISSION = "submission.csv"
LARGEST_SUBMISSION_BYTES = 2048 * MIB


class _Candidate(msgspec.Struct):
    checksum: str
    validation_score: float | None
    method: str


class CompetitionTask(Task):
    def __init__(
        self, competition: Competition, official: Mlebench, resources: WorkspaceResources
    ) -> None:
        for secret in (competition.answers, competition.leaderboard):
            resources.sandbox.check_hides(Path(secret))
        self.competition, self.official, self.resources = competition, official, resources
        description = Path(competition.public, "description.md")
        # The public files can be 100 GB. `mlebench` checks those when it prepares them.
        scored = competition.answers, competition.sample, competition.leaderboard
        public = sorted(description.parent.iterdir())
        sizes = [(path.name, path.is_file() and path.stat().st_size) for path in public]
        self.info = TaskInfo(
            competition.id,
            COMPETITION,
            source=competition.id,
            checksum=checksum([sizes, checksum_files([description, *map(Path, scored)])]),
            prompts=PROMPTS.checksum,
            revision=official.revision,
            image=resources.image,
            leak=LEAKS.get(competition.id),
        )
        self.tools = TOOLS
        self.submit = text_tool(
            "submit",
            PROMPTS("submit_predictions"),
            validation_score={"type": "number", "default": None},
            method={"type": "string", "minLength": 0, "default": ""},
            path={"type": "string", "default": SUBMISSION},
        )
        self.brief = PROMPTS(
            "competition",
            description=read_text(description).strip(),
            columns=shorten(",".join(next(read_rows(Path(competition.sample)))[1]), 400),
            metric=competition.metric,
            is_lower_better=competition.is_lower_better,
            workspace=resources.describe(".csv"),
        )

    def open(self, folder: Path, ask: Ask) -> "CompetitionEpisode":
        return CompetitionEpisode(self, folder)


class CompetitionEpisode(Workspace):
    def __init__(self, task: CompetitionTask, folder: Path) -> None:
        super().__init__(task.resources, folder, {"data": Path(task.competition.public)})
        self._task = task
        self._grades: dict[Path, Verdict] = {}

    async def candidate(self, arguments: dict[str, Any]) -> str:
        score, is_lower = arguments["validation_score"], self._task.competition.is_lower_better
        # A negated loss, a placeholder or a percentage would outrank every honest figure.
        if score is not None and (score <= 0 if is_lower else score > 1):
            raise BadCall(PROMPTS("impossible_score", is_lower_better=is_lower))
        copy = await self._copy_out(arguments["path"], LARGEST_SUBMISSION_BYTES)
        return await self._keep(copy, score, arguments["method"])

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        copy = await self._copy_out_if_new(SUBMISSION, LARGEST_SUBMISSION_BYTES)
        return await self._keep(copy, None, "") if copy else None

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        submitted = msgspec.json.decode(candidate, type=_Candidate)
        # Only the grader can tell whether a file is valid. The agent never sees its score.
        error = (await self.grade(round_number, candidate)).message
        self._show(self._file(submitted.checksum), round_number)
        if error:
            return Feedback(error, error=error)
        text, score = PROMPTS("valid", score=submitted.validation_score), submitted.validation_score
        if score is None:  # Selected only if no other valid file has a validation score.
            return Feedback(text, -sys.float_info.max)
        rank = -score if self._task.competition.is_lower_better else score
        return Feedback(text, rank, metric="claimed score", value=score)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        path = self.candidate_file(candidate)
        if not path.is_file():
            raise Failure("judge", f"{path} is gone")
        if path not in self._grades:  # Usually `feedback` has graded it already.
            self._grades[path] = await self._task.official.grade(self._task.competition, path)
        return self._grades[path]

    def change(self, before: str | None, after: str) -> str:
        return msgspec.json.decode(after, type=_Candidate).method

    def candidate_file(self, candidate: str) -> Path:
        return self._file(msgspec.json.decode(candidate, type=_Candidate).checksum)

    def _file(self, name: str) -> Path:
        return self._kept / f"{name}.csv"

    async def _keep(self, copy: Path, score: float | None, method: str) -> str:
        name = await asyncio.to_thread(checksum_files, [copy])
        copy.replace(self._file(name))
        return msgspec.json.encode(_Candidate(name, score, method)).decode()
