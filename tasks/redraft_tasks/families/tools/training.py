"""Keeps episodes out of datasets if they are for evaluation, or quote a skill."""

import re
from collections.abc import Iterable
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.models.origin import split_of
from redraft_core.store.run import Manifest, TaskEntry
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.families.tools.settings import has_attempts
from redraft_tasks.training import TrainingRules

WORDS_IN_A_ROW = 6
_WORD = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af]|[^\W_\u2e80-\u9fff\uac00-\ud7af]+")
_MENTION = re.compile(r"recovery skill|skill (says|tells|card)|(per|following) the skill", re.I)


class ToolTraining(TrainingRules):
    def check_run(self, run: Manifest, folder: Path) -> None:
        if has_attempts(run.settings) or run.settings.get("experience"):
            raise UsageError(
                f"{folder} is a run of a baseline on tool tasks, and no training data: its agent "
                "had several attempts, or was shown an experience."
            )

    def is_for_evaluation(self, task: TaskEntry) -> bool:
        return split_of(task.source) == "evaluation"

    def quoted_skill(self, trajectory: Trajectory) -> str | None:
        if not (skill := trajectory.opened.skill):
            return None
        first = trajectory.opened.without_skill()
        later = trajectory.messages[len(first) :]
        tools = (tool.description for tool in trajectory.tools)
        public = "\n".join([*(message.content for message in first), *tools])
        texts = []
        for reply in (message for message in later if message.role == "assistant"):
            texts += [reply.content, reply.reasoning, *(str(c.parsed()) for c in reply.tool_calls)]
        return quote_of(skill, texts, public)


def _ngrams(text: str, length: int) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return {tuple(words[at : at + length]) for at in range(len(words) - length + 1)}


def quote_of(skill: str, texts: Iterable[str], public: str = "") -> str | None:
    """Words of a line of `skill` that one of `texts` repeats, and `public` does not hold."""
    said = "\n".join(texts)
    if (mention := _MENTION.search(said)) and not _MENTION.search(public):
        return mention[0]
    for line in skill.splitlines():
        length = min(WORDS_IN_A_ROW, len(_WORD.findall(line)))
        if length < 3:
            continue
        if shared := (_ngrams(line, length) & _ngrams(said, length)) - _ngrams(public, length):
            return " ".join(min(shared))
    return None
