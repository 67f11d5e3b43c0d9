"""ReSFT's three ways to turn a policy's failures into episodes that pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from redraft_core.base.console import notify
from redraft_core.base.files import checksum
from redraft_core.chat.messages import Message
from redraft_core.chat.roles import AGENT, USER
from redraft_core.models.settings import Role
from redraft_core.runner.batch import Batch
from redraft_synth.reflex.questions import (
    Analyzer,
    Correction,
    Question,
    diagnosis_of,
    episode_prompt,
)
from redraft_synth.reflex.rollouts import Rollout, rollouts_of
from redraft_synth.reflex.runs import Runs, settings_of
from redraft_synth.reflex.settings import ResftSettings
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.families.tools.training import quote_of
from redraft_tasks.settings import RunSettings

OWN = "own"
Failures = Mapping[Rollout, Sequence[str]]
"""Each failed episode, with its environment's skills."""


@dataclass
class RecoverySampler:
    own: Batch
    """The policy's finished run without skills."""
    skills: Mapping[str, Sequence[str]]
    """By environment."""
    settings: ResftSettings
    folder: Path
    analysis: Path
    runs: Runs

    async def sample(self) -> list[Path]:
        """Returns the runs, the policy's own first."""
        self._rollouts = list(rollouts_of(OWN, self.own))
        failed = [each for each in self._rollouts if not each.passed and each.replies()]
        failures = {each: own for each in failed if (own := self.skills[each.task.environment])}
        notify(
            f"The policy failed {len(failed)} of {len(self._rollouts)} episodes, "
            f"{len(failures)} of them in environments that have skills."
        )
        makers = {
            "self-reflection": self._self_reflection,
            "skill-recovery": self._skill_recovery,
            "user-centric": self._user_centric,
        }
        runs = [self.own.folder]
        for name, make in makers.items():
            if name in self.settings.strategies and (tasks := await make(failures)):
                place, agent = self.folder / name, self.own.sources[AGENT]
                batch = await self.runs.derived({name: tasks}, self._settings(name), place, agent)
                runs.append(batch.folder)
        return runs

    @property
    def _writer(self) -> Role:
        return self.own.settings.roles.get(USER, self.settings.analyzer)

    def _settings(self, strategy: str) -> RunSettings:
        """The roles record which model wrote the corrections, for the dataset's card."""
        own = settings_of(self.own)
        roles = own.roles | ({USER: self._writer} if strategy == "user-centric" else {})
        return own.model_copy(update={"seeds": self.settings.attempts, "roles": roles})

    async def _self_reflection(self, failures: Failures) -> list[ToolTask]:
        successes = {each.task.info.id: each for each in self._rollouts if each.passed}
        questions = {
            each: diagnosis_of(each, successes.get(each.task.info.id)) for each in failures
        }
        analyzer = Analyzer(self.settings.analyzer, self.own, self.runs)
        found = await analyzer.answers(questions, self.analysis / "diagnoses")
        return [
            each.task.with_changes(
                skills=failures[each], retry=each.retry_before(at.first_wrong_turn)
            )
            for each, at in found.items()
        ]

    async def _skill_recovery(self, failures: Failures) -> list[ToolTask]:
        return [
            each.task.with_changes(skills=skills, retry=each.retry_before(1))
            for each, skills in failures.items()
        ]

    async def _user_centric(self, failures: Failures) -> list[ToolTask]:
        questions = {each: _correction(each, skills) for each, skills in failures.items()}
        analyzer = Analyzer(self._writer, self.own, self.runs)
        corrections = await analyzer.answers(questions, self.analysis / "corrections")
        tasks = []
        for each, said in corrections.items():
            retry = each.retry_before(None)
            messages = (*retry.messages, Message("user", said.message.strip()))
            name = checksum([retry.name, said.message])
            tasks.append(each.task.with_changes(retry=replace(retry, name=name, messages=messages)))
        return tasks


def _correction(failure: Rollout, skills: Sequence[str]) -> Question[Correction]:
    def check(answer: Correction) -> str | None:
        if words := quote_of("\n".join(skills), [answer.message], failure.task.brief):
            return f'It gives the know-how away, in "{words}"'
        return None if answer.message.strip() else "The message is empty"

    text = episode_prompt("correct", failure, knows_faults=False, skills=skills)
    return Question(text, Correction, check)
