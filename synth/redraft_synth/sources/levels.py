"""The levels of the built-in tasks. A task's name ends in its level, unless that is `hard`."""

from typing import Literal, get_args

Level = Literal["easy", "medium", "hard"]
LEVELS: tuple[Level, ...] = get_args(Level)


def task_name(source: str, variant: int, level: Level) -> str:
    return f"{variant:03}-{source}" if level == "hard" else f"{variant:03}-{source}-{level}"


def level_of(name: str) -> Level:
    return next((level for level in LEVELS if name.endswith(f"-{level}")), "hard")
