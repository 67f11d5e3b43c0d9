"""A C++ problem in the loop.

On Frontier-CS, feedback is the graded score and no more, as in its protocol. Elsewhere it counts
the verdicts, and quotes the checker only on tests that were set aside for feedback.
"""

import math
import re
from collections import Counter
from pathlib import Path

from redraft_core.base.files import checksum, write_json
from redraft_core.base.prompts import Prompts
from redraft_core.chat.code_blocks import find_program
from redraft_core.chat.messages import text_tool
from redraft_core.chat.replies import Ask
from redraft_core.loop.task import RoundRules, TaskInfo
from redraft_core.sandbox.base import MIB
from redraft_core.store.outcomes import JUDGE_ERROR, Feedback, Verdict
from redraft_graders.cpp.judge import Judge, Judgement, ratios
from redraft_graders.cpp.problem import Problem
from redraft_tasks.admission import Probe
from redraft_tasks.family import PROBLEM
from redraft_tasks.workspace.probes import ProbedEpisode, ProbedTask, read_saved
from redraft_tasks.workspace.workspace import PROMPTS, TOOLS, WorkspaceResources

SOLUTION = "solution.cpp"
_MAIN = r"\bmain\s*\("
DETAILED = Prompts(Path(__file__).with_name("feedback.yaml"))
GROUPS = Prompts(Path(__file__).with_name("groups.yaml"))


class ProblemTask(ProbedTask):
    # As on the official judge, a checker's ratio may exceed 1.
    rules = RoundRules(suffix=".cpp", candidate_pattern=_MAIN, top_score=math.inf)

    def __init__(
        self,
        problem: Problem,
        judge: Judge,
        resources: WorkspaceResources,
        revision: str | None,
        is_benchmark: bool,
    ) -> None:
        resources.sandbox.check_hides(problem.path)
        shown = find_program(problem.statement, self.rules.suffix, _MAIN) or ""
        super().__init__(shown if re.search(_MAIN, shown) and not is_benchmark else None)
        self.is_trusted = is_benchmark
        self.problem, self.judge, self.resources = problem, judge, resources
        self.info = TaskInfo(
            problem.path.name,
            PROBLEM,
            source=problem.spec.source,
            credit=problem.spec.credit,
            checksum=problem.checksum,
            prompts=PROMPTS.checksum,
            revision=revision,
            image=resources.image,
            feedback_is_grade=not problem.spec.feedback_cases,
        )
        self.tools = TOOLS
        path = {"type": "string", "default": SOLUTION}
        self.submit = text_tool("submit", PROMPTS("submit_source"), path=path)
        has_tools = resources.settings.actions == "tools"
        self.brief = PROMPTS(
            "problem",
            compiler=Path(judge.toolchain.compiler).name,
            statement=problem.statement,
            is_interactive=problem.is_interactive,
            seconds=min(case.seconds for case in problem.cases),
            memory=min(case.memory_bytes for case in problem.cases) // MIB,
            workspace=has_tools and resources.describe(".cpp"),
        )
        self.counts_verdicts = not (is_benchmark and self.info.feedback_is_grade)
        if self.counts_verdicts:
            self.info.prompts = checksum([self.info.prompts, DETAILED.checksum])
        if problem.spec.scoring:
            self.info.prompts = checksum([self.info.prompts, GROUPS.checksum])
        if not self.info.feedback_is_grade:
            self.brief = DETAILED("brief", brief=self.brief, has_tools=has_tools)

    def open(self, folder: Path, ask: Ask) -> "ProblemEpisode":
        return ProblemEpisode(self, folder)

    async def try_output(self, subject: str, text: str) -> Probe:
        source = f'#include <cstdio>\nint main() {{ fputs(R"({text})", stdout); }}\n'
        return await self.try_source(subject, source)


class ProblemEpisode(ProbedEpisode):
    _task: ProblemTask

    def __init__(self, task: ProblemTask, folder: Path) -> None:
        super().__init__(task.resources, folder, SOLUTION)
        self._task = task

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        problem = self._task.problem
        judgement = await self._task.judge.judge(problem, candidate)
        # Kept, because a timed program need not score the same twice. Nothing mounts this folder.
        graded = judgement.scored_on(problem.for_grade)
        write_json(self._kept / f"round-{round_number}.json", graded)
        self._keep_source(round_number, candidate)
        seen = judgement.scored_on(problem.for_feedback)
        text = PROMPTS("judged", judgement=seen, statuses={})
        if seen.cases and seen.status != JUDGE_ERROR and self._task.counts_verdicts:
            worst = min(seen.cases, key=lambda case: case.ratio)
            text = DETAILED(
                "judged",
                score=seen.score,
                statuses=Counter(case.status for case in seen.cases),
                slowest=max(case.cpu_seconds for case in seen.cases),
                said="" if self._task.info.feedback_is_grade else " ".join(worst.message.split()),
            )
            if rule := problem.for_feedback.rule:
                groups = [
                    (group.name.rpartition("/")[2], group.points(ratios(seen.cases)), full)
                    for group in rule.walk()
                    if group.own_tests and (full := group.full_points)
                ]
                text = GROUPS("points", judged=text, groups=groups)
        if not seen.cases:
            first_error = str(seen.message).partition("error: ")[2].partition("\n")[0]
            return Feedback(text, error=first_error or seen.status)
        return Feedback(text, seen.score, stop=seen.passed)

    async def raw_grade(self, round_number: int) -> Verdict:
        return read_saved(self._kept / f"round-{round_number}.json", Judgement).verdict()
