"""ReSFT's three ways to turn a policy's failures into episodes that pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from msgspec import Struct

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import Message, shorten
from redraft_core.chat.roles import AGENT, USER
from redraft_core.models.settings import Role
from redraft_core.runner.batch import Batch
from redraft_core.store.run import MANIFEST, read_manifest
from redraft_synth.reflex.mistakes import Mistake
from redraft_synth.reflex.questions import Analyzer, Question, setting_of
from redraft_synth.reflex.rollouts import LONGEST_TEXT, Rollout, rollouts_of, transcript_of
from redraft_synth.reflex.runs import Runs, settings_of
from redraft_synth.reflex.settings import ResftSettings
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.families.tools.training import quote_of
from redraft_tasks.settings import RunSettings

PROMPTS = Prompts(Path(__file__).with_name("recoveries.yaml"))
OWN = "own"


class Located(Struct):
    first_wrong_turn: int
    skill: int | None


class Correction(Struct):
    message: str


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
        makers = {
            "self-reflection": self._self_reflection,
            "skill-recovery": self._skill_recovery,
            "user-centric": self._user_centric,
        }
        chosen = {name: make for name, make in makers.items() if name in self.settings.strategies}
        runs = [self.own.folder]
        if earlier := self._sampled_otherwise(list(chosen)):
            return [*runs, *earlier]
        mistakes = await self._mistakes() if chosen else []
        for name, make in chosen.items():
            if tasks := await make(mistakes):
                place, agent = self.folder / name, self.own.sources[AGENT]
                batch = await self.runs.derived({name: tasks}, self._settings(name), place, agent)
                runs.append(batch.folder)
        return runs

    def _sampled_otherwise(self, strategies: Sequence[str]) -> list[Path]:
        """The runs of the first release's strategies, which stand only if they became a dataset."""
        begun = [self.folder / s for s in strategies if (self.folder / s / MANIFEST).exists()]
        earlier = [run for run in begun if "fault_mode" not in read_manifest(run).settings]
        if earlier and not self.runs.dataset:
            raise UsageError(
                "Redraft has corrected the prompts of ReSFT's strategies since this was begun. "
                f"Move {', '.join(map(str, earlier))} elsewhere, and repeat the command. The "
                "policy's own episodes are kept. See CHANGELOG.md."
            )
        return earlier

    async def _mistakes(self) -> list[Mistake]:
        rollouts = list(rollouts_of(OWN, self.own))
        failed = [each for each in rollouts if not each.passed and each.replies()]
        successes = {each.task.info.id: each for each in rollouts if each.passed}
        questions = {
            each: _locating(each, successes.get(each.task.info.id), skills)
            for each in failed
            if (skills := self.skills[each.task.environment])
        }
        analyzer = Analyzer(self.settings.analyzer, self.own, self.runs)
        found = await analyzer.answers(questions, self.analysis / "mistakes")
        mistakes = []
        for each, located in found.items():
            if located.skill:
                skill = self.skills[each.task.environment][located.skill - 1]
                try:
                    mistakes.append(await Mistake.at(each, located.first_wrong_turn, skill))
                except Failure as failure:
                    notify(f"Warning: a failure on {each.task.info.id} is left out. {failure}")
        notify(
            f"The policy failed {len(failed)} of {counted(len(rollouts), 'episode')}: "
            f"{len(questions)} in environments that have skills, and {len(mistakes)} matched to "
            "one."
        )
        return mistakes

    @property
    def _writer(self) -> Role:
        return self.own.settings.roles.get(USER, self.settings.analyzer)

    def _settings(self, strategy: str) -> RunSettings:
        """The roles record which model wrote the corrections, for the dataset's card."""
        own = settings_of(self.own)
        roles = own.roles | ({USER: self._writer} if strategy == "user-centric" else {})
        return own.model_copy(update={"seeds": self.settings.attempts, "roles": roles})

    async def _self_reflection(self, mistakes: Sequence[Mistake]) -> list[ToolTask]:
        tasks = []
        for each in mistakes:
            # A reply without a call ended the episode, and no reply can follow it.
            wrong = each.wrong if len(each.wrong) > 1 else []
            retry = each.retry([*each.before, *wrong])
            tasks.append(each.failure.task.with_changes(skills=[each.skill], retry=retry))
        return tasks

    async def _skill_recovery(self, mistakes: Sequence[Mistake]) -> list[ToolTask]:
        return [
            each.failure.task.with_changes(skills=[each.skill], retry=each.retry(each.before[:1]))
            for each in mistakes
        ]

    async def _user_centric(self, mistakes: Sequence[Mistake]) -> list[ToolTask]:
        offered = sorted(set(self.settings.corrections))
        kinds = [Random(each.failure.name).choice(offered) for each in mistakes]
        questions = dict(enumerate(map(_correction, mistakes, kinds)))
        analyzer = Analyzer(self._writer, self.own, self.runs)
        tasks = []
        for at, answer in (
            await analyzer.answers(questions, self.analysis / "corrections")
        ).items():
            each, said = mistakes[at], Message("user", answer.message.strip())
            retry = each.retry([*each.before, *each.wrong], said, kind=f"{kinds[at]}-")
            tasks.append(each.failure.task.with_changes(retry=retry))
        return tasks


def _locating(
    failure: Rollout, success: Rollout | None, skills: Sequence[str]
) -> Question[Located]:
    last = failure.replies()

    def check(answer: Located) -> str | None:
        if not 1 <= answer.first_wrong_turn <= last:
            return f"first_wrong_turn must be from 1 to {last}"
        is_listed = answer.skill is None or 1 <= answer.skill <= len(skills)
        return None if is_listed else f"skill must be from 1 to {len(skills)}, or null"

    episodes = {"episode": failure.transcript(), "success": success and success.transcript()}
    text = PROMPTS("locate", setting=setting_of(failure.task), skills=skills, **episodes)
    return Question(text, Located, check)


def _correction(mistake: Mistake, kind: str) -> Question[Correction]:
    task = mistake.failure.task

    def check(answer: Correction) -> str | None:
        if words := quote_of(mistake.skill, [answer.message], task.brief):
            return f'It gives the know-how away, in "{words}"'
        return None if answer.message.strip() else "The message is empty"

    text = PROMPTS(
        "interrupt",
        kind=kind,
        skill=mistake.skill,
        setting=setting_of(task, knows_faults=False),
        state=shorten(mistake.state, LONGEST_TEXT),
        episode=transcript_of([*mistake.before, *mistake.wrong], knows_faults=False),
    )
    return Question(text, Correction, check)
