"""Repairs what servers refuse in a history when it is sent. The record keeps the original."""

from collections import defaultdict, deque
from typing import Any

Object = dict[str, Any]

EMPTY_TURN = "[no reply]"
"""Leaving the turn out would break the alternation of roles, on which some templates insist."""


class _CallIds:
    """An id depends only on the calls before it, so a longer history keeps its cached prefix."""

    def __init__(self) -> None:
        self._taken: set[Any] = set()
        self._unanswered: defaultdict[Any, deque[Any]] = defaultdict(deque)

    def of_call(self, given: Any) -> Any:
        unique, number = given, len(self._taken)
        while unique in self._taken:
            unique, number = f"call{number:05}", number + 1  # Mistral takes nine letters or digits.
        self._taken.add(unique)
        self._unanswered[given].append(unique)
        return unique

    def of_result(self, given: Any) -> Any:
        return self._unanswered[given].popleft() if self._unanswered[given] else given


def repaired_messages(messages: list[Object]) -> list[Object]:
    """Chat messages without an empty turn or a repeated id."""
    repaired, given = list(messages), []
    for at, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        if calls := message.get("tool_calls"):
            for call in calls:
                given.append(call.get("id"))
        elif not str(message.get("content") or "").strip():
            repaired[at] = message | {"content": EMPTY_TURN}
    if len(set(given)) == len(given):
        return repaired
    ids = _CallIds()
    for at, message in enumerate(repaired):
        if calls := message.get("tool_calls"):
            renamed = [call | {"id": ids.of_call(call.get("id"))} for call in calls]
            repaired[at] = message | {"tool_calls": renamed}
        elif "tool_call_id" in message:
            repaired[at] = message | {"tool_call_id": ids.of_result(message["tool_call_id"])}
    return repaired


def repaired_items(items: list[Object]) -> list[Object]:
    """Items of the Responses API without a repeated id."""
    ids = _CallIds()
    rename = {"function_call": ids.of_call, "function_call_output": ids.of_result}
    return [
        item | {"call_id": rename[item["type"]](item["call_id"])}
        if item.get("type") in ("function_call", "function_call_output")
        else item
        for item in items
    ]
