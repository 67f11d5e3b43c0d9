"""Each revision of the rules builds on the last, so they are the rounds of one case in the loop.

A round's candidate is the list as it then stands.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from redraft_core.base.files import checksum
from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Ask
from redraft_core.loop.task import Episode, Opening, RoundRules, Task, TaskInfo
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_core.store.trajectory import Trajectory
from redraft_synth.expel.rules import (
    MOST_OPERATIONS,
    Operation,
    problem_with,
    read_operations,
    revised,
)
from redraft_synth.reflex.questions import FAMILY
from redraft_tasks.families.tools.baselines.experience import Rule

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))


@dataclass(eq=False)
class Distillation(Task, Episode):
    materials: Sequence[str]
    """What the analyzer reads in each round."""
    start: Sequence[Rule]
    max_rules: int
    advance: Callable[[], None]

    tools, submit = (), None
    rules = RoundRules(starts_afresh=True)

    def __post_init__(self) -> None:
        self.brief = self._question(0, self.start)
        name = checksum([self.materials, self.start, self.max_rules, PROMPTS.checksum])
        self.info = TaskInfo(name, FAMILY, source=name, checksum=name, prompts=PROMPTS.checksum)

    def open(self, folder: Path, ask: Ask) -> Episode:
        return self

    def attach(self, trajectory: Trajectory, seed: int) -> None:
        self._state = trajectory

    async def opening(self) -> Opening:
        question = self._question(len(self._state.rounds), self.rules_in(self._state))
        return Opening((Message("system", PROMPTS("system")), Message("user", question)))

    async def user_reply(self, words: str) -> str | None:
        answer = self._read(words)
        return PROMPTS("unusable", problem=answer) if isinstance(answer, str) else None

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        if isinstance(answer := self._read(last_words), str):
            self.advance()
            return None
        return msgspec.json.encode(
            revised(self.rules_in(self._state), answer, self.max_rules)
        ).decode()

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        self.advance()
        return Feedback("Received.", rank=round_number)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        return Verdict("ok", 100.0)

    def rules_in(self, state: Trajectory) -> Sequence[Rule]:
        latest = next(
            (ended.candidate for ended in reversed(state.rounds) if ended.candidate), None
        )
        return msgspec.json.decode(latest, type=list[Rule]) if latest else self.start

    def _question(self, at: int, rules: Sequence[Rule]) -> str:
        facts = {"is_long": len(rules) >= self.max_rules, "most": MOST_OPERATIONS}
        return PROMPTS("revise", material=self.materials[at], rules=rules, **facts)

    def _read(self, words: str) -> list[Operation] | str:
        """The operations, or why none of them can be used."""
        if isinstance(answer := read_operations(words), str):
            return answer
        count = len(self.rules_in(self._state))
        problems = [problem_with(each, count) for each in answer]
        return str(problems[0]) if problems and all(problems) else answer
