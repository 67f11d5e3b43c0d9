"""How each research track turns an answer into a grade. Nothing else reads the gold answer."""

from dataclasses import dataclass
from pathlib import Path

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
from redraft_tasks.families.research.sets import DEEPSEARCHQA, GAIA, QUESTIONS
from redraft_tasks.family import RESEARCH
from redraft_tasks.settings import RunSettings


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


@dataclass(frozen=True)
class Scoring:
    track: str
    prompt: str | None
    """The judge's, if there is one."""

    @classmethod
    def of(cls, track: str, settings: RunSettings) -> "Scoring":
        if JUDGE not in settings.roles:
            if track not in (GAIA, QUESTIONS) or settings.judge_prompt_file:
                raise UsageError(f"{track} needs a judge: give --judge-model and --judge-base-url.")
            return cls(track, None)
        if settings.judge_prompt_file:
            return cls(track, read_prompt(settings.judge_prompt_file, "answer", "response"))
        return cls(track, judge.PROMPTS("set" if track == DEEPSEARCHQA else "single"))

    @property
    def checksum(self) -> str | None:
        if self.prompt:
            return checksum(self.prompt)
        return STRICT_MATCH if self.track == QUESTIONS else None

    async def grade(self, question: Question, answer: str, ask: Ask) -> Verdict:
        if question.gold is None:
            return Verdict("unscored", 0.0)
        kind = question.answer_type or "Set Answer"
        facts = {"question": question.text, "answer": question.gold, "answer_type": kind}
        if self.prompt and self.track == DEEPSEARCHQA:
            rates, raw = await judge.judged(ask, self.prompt, judge.read_set, answer, **facts)
            f1 = rates["f1"]
            return Verdict("ok", 100 * f1, "f1", f1, None, {**rates, "judge_reply": raw})
        matches = matches_exactly if self.track == GAIA else matches_strictly
        metric, is_right = "exact_match", matches(answer, question.gold)
        details: dict[str, object] = {}
        if self.prompt:
            try:
                agrees, raw = await judge.judged(
                    ask, self.prompt, judge.read_correct, answer, **facts
                )
            except Failure as failure:
                if self.track != GAIA:  # Its official score needs no judge.
                    raise
                details = {JUDGE_FAILURE: failure.detail}
            else:
                details = {"judged": agrees, "judge_reply": raw}
                if self.track != GAIA:
                    metric, is_right = "accuracy", agrees
        return Verdict("ok", 100.0 * is_right, metric, float(is_right), None, details)
