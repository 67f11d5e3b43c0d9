"""The strategy of tasks whose feedback is a review."""

from dataclasses import dataclass

from redraft_core.chat.messages import Message
from redraft_core.chat.roles import REVIEWER
from redraft_core.loop.contexts import SHORTEST_TEXT, ask_about, transcript, with_notes
from redraft_core.loop.loop import Loop
from redraft_core.loop.prompts import PROMPTS
from redraft_core.loop.task import Reviewer
from redraft_core.store.events import Reviewed


@dataclass(frozen=True)
class Review:
    """A model reviews each round, and the next one begins with the brief and the review's notes."""

    reviewer: Reviewer
    starts_afresh = True

    async def next(self, loop: Loop) -> Reviewed:
        candidate, history = loop.state.rounds[-1].candidate, loop.state.messages[2:]
        review = await ask_about(
            loop.ask,
            REVIEWER,
            lambda length: self.reviewer.prompt(candidate, transcript(history, length)),
            max(sum(each.guess_tokens() + 10 for each in history) * 4, 4 * SHORTEST_TEXT),
            self.reviewer.max_tokens,
        )
        if (notes := self.reviewer.notes(candidate, review)) is None:
            return Reviewed((), Message("user", PROMPTS("unreviewed")))
        return Reviewed(with_notes(loop.state, notes))
