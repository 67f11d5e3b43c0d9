"""An ML task in the loop: feedback from the validation split, the grade from the test split."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redraft_core.errors import Failure
from redraft_core.files import write_whole
from redraft_core.messages import Tool, text_tool
from redraft_core.prompts import Prompts
from redraft_core.protocols import Ask, Episode, Feedback, Task, Verdict
from redraft_core.rows import InvalidTable
from redraft_tasks import families
from redraft_tasks.ml.folder import TaskFolder
from redraft_tasks.ml.runner import Runner

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
SUBMIT = text_tool("submit", PROMPTS("submit_tool"), "code")
PYTHON = text_tool("python", PROMPTS("python_tool"), "code")


class MLTask(Task):
    family = families.TABLE

    def __init__(self, folder: TaskFolder, runner: Runner) -> None:
        runner.sandbox.check_hides(folder.path)
        self.folder = folder
        self.runner = runner
        self.id = folder.path.name
        self.source = folder.spec.source
        self.checksum = folder.checksum
        self.image = runner.sandbox.image
        self.prompts = PROMPTS.checksum
        self.brief = PROMPTS("brief", description=folder.description)
        self.tools: Sequence[Tool] = [PYTHON]
        self.submit = SUBMIT

    def open(self, folder: Path, ask: Ask) -> "MLEpisode":
        return MLEpisode(self.folder, self.runner, folder)


@dataclass(frozen=True)
class MLEpisode(Episode):
    task: TaskFolder
    runner: Runner
    case_folder: Path

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        return await self.runner.explore(self.task, arguments["code"])

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        attempt = await self.runner.attempt(self.task, candidate)

        def invalid(error: str) -> Feedback:
            text = PROMPTS("feedback", error=error, output=attempt.output)
            return Feedback(text, error=re.sub(r"( on)? line \d+", "", error))

        if attempt.error:
            return invalid(attempt.error)
        try:
            measured = await asyncio.to_thread(self.task.measure, attempt.submission, "validation")
        except InvalidTable as fault:
            return invalid(f"Invalid submission: {fault}.")
        # Kept, so that the grade is of these very predictions even if the script is random.
        write_whole(self._submission(round_number), attempt.submission.encode())
        text = PROMPTS("feedback", score=measured.score, **vars(attempt))
        return Feedback(text, measured.rank)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        try:
            submission = self._submission(round_number).read_text("utf-8")
        except FileNotFoundError as error:
            raise Failure("judge", f"{error.filename} is gone") from None
        return await asyncio.to_thread(self.task.grade, submission)

    def _submission(self, round_number: int) -> Path:
        return self.case_folder / "submissions" / f"round-{round_number}.csv"
