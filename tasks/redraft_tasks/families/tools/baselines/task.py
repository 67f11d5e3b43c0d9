"""A tool task with several attempts, with ExpeL's experience in its prompt, or with both."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from redraft_core.base.files import checksum
from redraft_core.chat.replies import Ask
from redraft_core.loop.task import Episode, Opening
from redraft_tasks.families.tools.baselines.attempts import Attempts
from redraft_tasks.families.tools.baselines.experience import BY_STAND_IN, UNSEEN, Advisor
from redraft_tasks.families.tools.task import ToolEpisode, ToolTask


@dataclass(eq=False)
class BaselineTask(ToolTask):
    has_attempts: bool = False
    advisor: Advisor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.info.feedback_is_grade = self.has_attempts
        if self.advisor:
            self.info.prompts = checksum([self.info.prompts, self.advisor.checksum])

    def open(self, folder: Path, ask: Ask) -> Episode:
        return Attempts(partial(self._episode, ask)) if self.has_attempts else self._episode(ask, 1)

    def _episode(self, ask: Ask, attempt: int) -> Episode:
        task = self.with_changes(noise=replace(self.noise, attempt=attempt))
        return AdvisedEpisode(task, ask, self.advisor) if self.advisor else ToolEpisode(task, ask)


class AdvisedEpisode(ToolEpisode):
    def __init__(self, task: ToolTask, ask: Ask, advisor: Advisor) -> None:
        super().__init__(task, ask)
        self._advisor = advisor

    async def opening(self) -> Opening:
        opening = await super().opening()
        # By what the user has said, since the task's request holds what a vague one keeps back.
        task, said = self._task, opening.messages[-1].content
        advice = self._advisor.advice(task.environment, task.brief, said)
        return structs.replace(opening, skill=opening.skill + advice)

    def counters(self) -> dict[str, int]:
        facts = {
            UNSEEN: self._task.environment not in self._advisor.environments,
            BY_STAND_IN: bool(self._advisor.experience.stand_in),
        }
        return super().counters() | {name: 1 for name, holds in facts.items() if holds}
