"""The limit on nesting, past which later steps would run out of stack."""

from typing import Any, TypeVar

import msgspec

MOST_LEVELS = 100
TOO_DEEP = f"nested more than {MOST_LEVELS} levels deep"
T = TypeVar("T")


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(TOO_DEEP)


def shallow(value: T) -> T:
    """Returns `value`, or raises TooDeep if its lists and dictionaries nest too deeply."""
    level: list[Any] = [value]
    for _ in range(MOST_LEVELS + 1):
        if not (level := [each for each in level if isinstance(each, dict | list)]):
            return value
        level = [x for each in level for x in (each.values() if isinstance(each, dict) else each)]
    raise TooDeep


def decode_json(text: str | bytes) -> Any:
    """Raises ValueError."""
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise TooDeep from None
    if len(text) <= 2 * MOST_LEVELS:
        return value
    brackets: Any = ("[", "{") if isinstance(text, str) else (b"[", b"{")
    return shallow(value) if sum(map(text.count, brackets)) > MOST_LEVELS else value
