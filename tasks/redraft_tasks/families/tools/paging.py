"""A long tool result comes in pages. Repeating the call gives the next, without an extra tool."""

from collections.abc import Sequence
from typing import Any

from redraft_core.store.outcomes import Action, Effect

PAGE = 20_000
"""Characters."""


def page_of(text: str, number: int) -> str:
    """Pages count from 0. The text is empty past the last one."""
    start, end = number * PAGE, (number + 1) * PAGE
    if end >= len(text):
        return text[start:]
    return (
        f"{text[start:end]}\n[{len(text) - end} more characters. To read on, repeat this call "
        "next, with the same arguments. It will not run again.]"
    )


def repeated_call(actions: Sequence[Action], tool: str, arguments: dict[str, Any]) -> int | None:
    """The position of the same call, if it ran and only its pages have been read since."""
    for at in reversed(range(len(actions))):
        action = actions[at]
        if (action.tool, action.arguments) != (tool, arguments):
            break
        if action.effect != Effect():
            return at if action.effect.result else None
    return None
