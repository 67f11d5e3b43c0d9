"""The fewest tokens that a growing prompt can have, from its text and the server's last count."""

from dataclasses import dataclass

from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Usage

MOST_CHARACTERS_PER_TOKEN = 6


def prompt_tokens(usage: Usage) -> int:
    """Some servers leave the cached tokens out of the prompt's count."""
    return usage.prompt + (usage.cached if usage.cached > usage.prompt else 0)


@dataclass
class PromptSize:
    least: int = 0
    counted: int | None = None
    """By the server, at the last reply."""
    _transient: int = 0
    """What a template may print now and drop after the next user message, such as reasoning."""
    _has_user_message: bool = False

    def add(self, message: Message) -> None:
        lasting, transient = len(message.content), message.reasoning
        if message.tool_calls:  # Some templates take the words beside a call for reasoning.
            lasting = sum(len(call.arguments) for call in message.tool_calls)
            transient += message.content
        self.least += lasting // MOST_CHARACTERS_PER_TOKEN
        self._transient += len(transient.encode()) // 2
        self._has_user_message |= message.role == "user"

    def count(self, reply: Reply) -> None:
        """Before the reply's own message is added."""
        if not reply.usage:
            return
        if self._has_user_message:
            self._transient, self._has_user_message = 0, False
        self.counted = prompt_tokens(reply.usage)
        self.least = max(self.least, self.counted - self._transient)
        if not reply.message.reasoning:
            self._transient += reply.usage.reasoning
