"""A failed episode up to its first wrong turn, in the state from before that turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from msgspec import structs

from redraft_core.base.files import checksum
from redraft_core.chat.messages import Message
from redraft_core.store.outcomes import Action
from redraft_core.store.trajectory import Turn
from redraft_synth.reflex.rollouts import Rollout
from redraft_tasks.families.tools.task import CANCELLED, Retry


@dataclass(frozen=True)
class Mistake:
    failure: Rollout
    skill: str
    """The one that was matched to it."""
    before: Sequence[Turn]
    wrong: Sequence[Turn]
    """The wrong reply, and the results of its calls."""
    state: str

    @classmethod
    async def at(cls, failure: Rollout, reply: int, skill: str) -> "Mistake":
        """`reply` counts from 1."""
        turns = failure.turns()
        start = [at for at, turn in enumerate(turns) if turn.message.role == "assistant"][reply - 1]
        before, turn = turns[:start], turns[start]
        results = list(takewhile(lambda each: each.message.role == "tool", turns[start + 1 :]))
        histories = _actions(before), _actions([*before, *results])
        state, later = await failure.task.states_after(histories, failure.case.seed)
        if later != state:  # The history must not show a write that the state does not hold.
            results = list(map(_cancelled, results))
        return cls(failure, skill, before, [turn, *results], state)

    def retry(self, turns: Sequence[Turn], *said: Message, kind: str = "") -> Retry:
        """A new attempt that goes on from these turns. None of them gets loss."""
        messages = (*(turn.message for turn in turns), *said)
        reasons = {
            at: "failed_attempt" for at, m in enumerate(messages, 1) if m.role == "assistant"
        }
        name = kind + checksum([self.failure.name, self.skill, messages])
        return Retry(name, self.failure.case.seed, messages, _actions(turns), reasons, len(said))


def _actions(turns: Sequence[Turn]) -> tuple[Action, ...]:
    return tuple(turn.action for turn in turns if turn.action)


def _cancelled(result: Turn) -> Turn:
    return replace(result, message=structs.replace(result.message, content=CANCELLED), action=None)
