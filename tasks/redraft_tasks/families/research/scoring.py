"""How each research track turns an answer into a grade. Nothing else reads the gold answer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import checksum, read_text
from redraft_core.chat.replies import Ask
from redraft_core.chat.roles import JUDGE
from redraft_core.store.outcomes import JUDGE_FAILURE, Verdict
from redraft_core.store.run import Manifest
from redraft_graders.answers import judge
from redraft_graders.answers.exact import matches_exactly
from redraft_graders.answers.strict import STRICT_MATCH, matches_strictly
from redraft_tasks.families.research.questions import Question
from redraft_tasks.families.research.settings import ResearchTrackSettings
from redraft_tasks.family import RESEARCH
from redraft_tasks.training import TrainingRules

QUESTIONS = "questions"


def read_prompt(path: Path, *needed: str) -> str:
    text = read_text(path, max_mib=1).strip()
    for name in needed:
        if f"{{{name}}}" not in text:
            raise UsageError(f"The prompt in {path} must hold {{{name}}}.")
    return text


def is_loosely_matched(run: Manifest) -> bool:
    """The first release matched a user's own answers by GAIA's rule."""
    own = (task for task in run.tasks if (task.track, task.family) == (QUESTIONS, RESEARCH))
    return not run.grader and any(task.is_scored for task in own)


class ResearchTraining(TrainingRules):
    def check_run(self, run: Manifest, folder: Path) -> None:
        if is_loosely_matched(run):
            raise UsageError(
                f"{folder} was graded by a rule that has been corrected, and that took 25 km for "
                f"2.5 km. First run `redraft regrade {folder}`."
            )


@dataclass(frozen=True)
class Scoring:
    """Right or wrong, by the judge if there is one, and else by a strict match."""

    prompt: str | None
    """The judge's prompt, or None without a judge."""
    judge_template: ClassVar[str] = "single"
    rule: ClassVar[str | None] = STRICT_MATCH
    """Runs without a judge store this name, and resume under another only after a regrade."""

    @classmethod
    def of(cls, track: str, needs_judge: bool, settings: ResearchTrackSettings) -> Self:
        if JUDGE not in settings.roles:
            if needs_judge or settings.judge_prompt_file:
                raise UsageError(f"{track} needs a judge: give --judge-model and --judge-base-url.")
            return cls(None)
        if settings.judge_prompt_file:
            return cls(read_prompt(settings.judge_prompt_file, "answer", "response"))
        return cls(judge.PROMPTS(cls.judge_template))

    @property
    def checksum(self) -> str | None:
        return checksum(self.prompt) if self.prompt else self.rule

    async def grade(self, question: Question, answer: str, ask: Ask) -> Verdict:
        if question.gold is None:
            return Verdict("unscored", 0.0)
        if not self.prompt:
            return _binary("exact_match", self.matches(answer, question.gold), {})
        return await self.judged(question, answer, ask)

    def matches(self, answer: str, gold: str) -> bool:
        return matches_strictly(answer, gold)

    async def judged(self, question: Question, answer: str, ask: Ask) -> Verdict:
        facts = _for_judge(question)
        agrees, raw = await judge.judged(ask, str(self.prompt), judge.read_correct, answer, **facts)
        return _binary("accuracy", agrees, {"judged": agrees, "judge_reply": raw})


class GaiaScoring(Scoring):
    """The official match counts. A judge's opinion is only recorded beside it."""

    rule = None

    def matches(self, answer: str, gold: str) -> bool:
        return matches_exactly(answer, gold)

    async def judged(self, question: Question, answer: str, ask: Ask) -> Verdict:
        try:
            details = (await super().judged(question, answer, ask)).details
        except Failure as failure:
            details = {JUDGE_FAILURE: failure.detail}
        return _binary("exact_match", self.matches(answer, str(question.gold)), details)


class SetScoring(Scoring):
    """F1 over the items of the answer, which the judge compares."""

    judge_template = "set"

    async def judged(self, question: Question, answer: str, ask: Ask) -> Verdict:
        facts = _for_judge(question)
        rates, raw = await judge.judged(ask, str(self.prompt), judge.read_set, answer, **facts)
        f1 = rates["f1"]
        return Verdict("ok", 100 * f1, "f1", f1, None, {**rates, "judge_reply": raw})


def _for_judge(question: Question) -> dict[str, str]:
    kind = question.answer_type or "Set Answer"
    return {"question": question.text, "answer": str(question.gold), "answer_type": kind}


def _binary(metric: str, is_right: bool, details: dict[str, Any]) -> Verdict:
    return Verdict("ok", 100.0 * is_right, metric, float(is_right), None, details)
