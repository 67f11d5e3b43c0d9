"""A question to the analyzer is a task in the loop, so it is recorded, priced and resumed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import checksum
from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Ask
from redraft_core.chat.roles import AGENT
from redraft_core.loop.task import Episode, Opening, Task, TaskInfo
from redraft_core.models.settings import Endpoint, Role
from redraft_core.runner.batch import Batch
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_core.store.run import Manifest, cases
from redraft_synth.answers import A, read_answer
from redraft_synth.reflex.rollouts import Rollout
from redraft_synth.reflex.runs import Runs
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.settings import RunSettings

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
FAMILY = "analysis"
TRIES = 3
K = TypeVar("K")


class Label(Struct):
    success: bool
    why: str = ""


class Diagnosis(Struct):
    first_wrong_turn: int
    mistake: str


class Rule(Struct):
    bad_pattern: str
    skill: str
    failures: list[int]


class Rules(Struct):
    rules: list[Rule]


class Question(Task, Episode, Generic[A]):
    tools, submit = (), None

    def __init__(
        self, text: str, kind: type[A], check: Callable[[A], str | None] = lambda _: None
    ) -> None:
        self.brief, self.kind, self._check = text, kind, check
        name, prompts = checksum(text), checksum(PROMPTS("system"))
        self.info = TaskInfo(name, FAMILY, source=name, checksum=name, prompts=prompts)

    def open(self, folder: Path, ask: Ask) -> Episode:
        return self

    async def opening(self) -> Opening:
        return Opening((Message("system", PROMPTS("system")), Message("user", self.brief)))

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        return last_words or None

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        answer = read_answer(candidate, self.kind)
        if problem := answer if isinstance(answer, str) else self._check(answer):
            return Feedback(PROMPTS("unusable", problem=problem))
        return Feedback("Received.", 0, stop=True)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        return Verdict("ok", 100.0, details=msgspec.to_builtins(read_answer(candidate, self.kind)))


@dataclass
class Analyzer:
    endpoint: Role
    parent: Batch
    """The run whose concurrency and spending cap it shares."""
    runs: Runs

    async def answers(
        self, questions: Mapping[K, Question[A]], folder: Path, are_needed: bool = False
    ) -> dict[K, A]:
        """Leaves out the questions that got no usable answer."""
        if not (distinct := {question.info.id: question for question in questions.values()}):
            return {}
        shared = self.parent.settings.model_dump(include={"concurrency", "spending_cap"})
        own = self.endpoint.model_dump(include=set(Endpoint.model_fields))
        settings = RunSettings.parse(own | shared | {"rounds": TRIES})
        source = self.runs.wiring.source(self.endpoint, self.parent.sources[AGENT])
        tasks = {folder.name: list(distinct.values())}
        batch = await self.runs.derived(tasks, settings, folder, source)
        found = {}
        for case in cases(folder, batch.manifest):
            if (result := case.result()) and (grade := result.selected_grade(TRIES)):
                found[case.task.id] = msgspec.convert(grade.details, distinct[case.task.id].kind)
        if lacking := len(distinct) - len(found):
            asked = counted(len(distinct), "question")
            said = f"{lacking} of {asked} got no usable answer. See {folder}"
            if not found and (lacking > 2 or are_needed):
                raise Failure(str(self.endpoint.model), f"{said}, and take another model.")
            notify(f"Warning: {said}.")
        return {
            key: found[each.info.id] for key, each in questions.items() if each.info.id in found
        }


def refuse_analysis(run: Manifest, folder: Path) -> None:
    if any(task.family == FAMILY for task in run.tasks):
        raise UsageError(f"{folder} holds an analyzer's answers, and no episodes.")


def setting_of(task: ToolTask, knows_faults: bool = True) -> str:
    facts = {"about": task.folder.spec.about, "tools": task.tools, "request": task.brief}
    return PROMPTS("setting", knows_faults=knows_faults, **facts)


def episode_prompt(template: str, rollout: Rollout, **more: object) -> str:
    return PROMPTS(template, setting=setting_of(rollout.task), episode=rollout.transcript(), **more)


def diagnosis_of(failure: Rollout, success: Rollout | None) -> Question[Diagnosis]:
    last = failure.replies()

    def check(answer: Diagnosis) -> str | None:
        is_a_turn = 1 <= answer.first_wrong_turn <= last
        return None if is_a_turn else f"first_wrong_turn must be from 1 to {last}"

    text = episode_prompt("diagnose", failure, success=success and success.transcript())
    return Question(text, Diagnosis, check)
