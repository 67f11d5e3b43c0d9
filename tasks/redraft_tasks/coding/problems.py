"""A C++ problem in the loop. As in Frontier-CS's own protocol, feedback is the graded score."""

from pathlib import Path
from typing import Any

import msgspec

from redraft_core.errors import Failure
from redraft_core.files import read_text, write_json, write_whole
from redraft_core.messages import text_tool
from redraft_core.protocols import Ask, Feedback, Task, Verdict
from redraft_core.sandbox.base import MIB
from redraft_graders.cpp.judge import MAX_SOURCE_BYTES, Judge, Judgement
from redraft_graders.cpp.problem import Problem
from redraft_tasks.coding.workspace import PROMPTS, TOOLS, Bench, Workspace

FAMILY = "algorithmic"
SOLUTION = "solution.cpp"


class ProblemTask(Task):
    family = FAMILY
    mark = r"\bmain\s*\("

    def __init__(self, problem: Problem, judge: Judge, bench: Bench, revision: str | None) -> None:
        bench.sandbox.check_hides(problem.path)
        self.problem = problem
        self.judge = judge
        self.bench = bench
        self.id = problem.path.name
        self.source = problem.spec.source
        self.checksum = problem.checksum
        self.prompts = PROMPTS.checksum
        self.image = bench.sandbox.image
        self.revision = revision
        self.tools = TOOLS
        path = {"type": "string", "default": SOLUTION}
        self.submit = text_tool("submit", PROMPTS("submit_source"), path=path)
        self.brief = PROMPTS(
            "problem",
            compiler=Path(judge.toolchain.compiler).name,
            statement=problem.statement,
            is_interactive=problem.is_interactive,
            seconds=min(case.seconds for case in problem.cases),
            memory=min(case.memory_bytes for case in problem.cases) // MIB,
            workspace=bench.settings.actions == "tools" and bench.describe(".cpp"),
        )

    def open(self, folder: Path, ask: Ask) -> "ProblemEpisode":
        return ProblemEpisode(self, folder)


class ProblemEpisode(Workspace):
    def __init__(self, task: ProblemTask, folder: Path) -> None:
        super().__init__(task.bench, folder)
        self._task = task

    async def candidate(self, arguments: dict[str, Any]) -> str:
        return read_text(await self._copy_out(arguments["path"], MAX_SOURCE_BYTES))

    async def leftover(self, last_words: str = "") -> str | None:
        copy = await self._copy_out_if_new(SOLUTION, MAX_SOURCE_BYTES)
        return read_text(copy) if copy else None

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        judgement = await self._task.judge.judge(self._task.problem, candidate)
        source = self._kept / f"round-{round_number}.cpp"
        write_whole(source, candidate.encode())
        # Kept, because a timed program need not score the same twice. Nothing mounts this folder.
        write_json(source.with_suffix(".json"), judgement)
        self._show(source, round_number)
        facts = {"status": judgement.status, "score": judgement.score, "message": judgement.message}
        text = PROMPTS("judged", **facts)
        if not judgement.cases:
            complaint = str(judgement.message).partition("error: ")[2].partition("\n")[0]
            return Feedback(text, error=complaint or judgement.status)
        return Feedback(text, judgement.score, stop=judgement.passed)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        path = self._kept / f"round-{round_number}.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=Judgement).verdict()
        except (OSError, ValueError):
            raise Failure("judge", f"{path} is gone or damaged") from None
