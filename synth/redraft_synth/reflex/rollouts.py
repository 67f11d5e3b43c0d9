"""Finished episodes on tool tasks, as the analyzer reads them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from redraft_core.base.files import checksum
from redraft_core.chat.messages import shorten
from redraft_core.runner.batch import Batch
from redraft_core.store.record import replay
from redraft_core.store.run import Case, cases
from redraft_core.store.trajectory import Turn
from redraft_tasks.families.tools.task import ToolTask

LONGEST_TEXT, LONGEST_TRANSCRIPT = 4000, 60_000


@dataclass(frozen=True)
class Rollout:
    policy: str
    case: Case
    task: ToolTask
    passed: bool

    @property
    def name(self) -> str:
        return checksum([self.policy, self.case.task.track, self.case.task.id, self.case.seed])

    def turns(self) -> list[Turn]:
        """Without the system message, or the round's end, which the agent never saw."""
        state = replay(self.case.folder)[0]
        return [t for t in state.contexts[0][1:] if t.message is not state.rounds[0].message]

    def replies(self) -> int:
        return sum(turn.message.role == "assistant" for turn in self.turns())

    def transcript(self) -> str:
        return transcript_of(self.turns())


def transcript_of(turns: Sequence[Turn], knows_faults: bool = True) -> str:
    """One JSON object a line, so that no text can pass for another party's."""
    length = max(200, min(LONGEST_TEXT, LONGEST_TRANSCRIPT // len(turns)))
    lines = _lines(turns, length, knows_faults)
    return "\n".join(json.dumps(line, ensure_ascii=False) for line in lines)


def _lines(turns: Sequence[Turn], length: int, knows_faults: bool) -> Iterator[dict[str, Any]]:
    number, calls = 0, []
    for turn in turns:
        message, text = turn.message, shorten(turn.message.content, length)
        if message.role == "user":
            yield {"user": text}
        elif message.role == "assistant":
            number, calls = number + 1, list(message.tool_calls)
            said = {"thinks": shorten(message.reasoning, length), "says": text}
            if not calls or any(said.values()):
                yield {"turn": number} | {key: value for key, value in said.items() if value}
        else:
            call, effect = calls.pop(0), turn.action.effect if turn.action else None
            line = {"turn": number, "calls": call.name, "with": shorten(call.arguments, length)}
            ran, fault = (effect.result is not None, effect.fault) if effect else (False, None)
            yield line | {"gets": text} | ({"ran": ran, "fault": fault} if knows_faults else {})


def rollouts_of(policy: str, batch: Batch) -> Iterator[Rollout]:
    """Only those that the verifier could judge: an infrastructure failure is no label."""
    for case in cases(batch.folder, batch.manifest):
        task, result = batch.tasks[case.task], case.result()
        grade = result.selected_grade(result.budget) if result and result.status == "done" else None
        if isinstance(task, ToolTask) and grade and grade.status == "ok":
            yield Rollout(policy, case, task, grade.score == 100)
