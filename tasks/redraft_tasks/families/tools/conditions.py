"""The skills and the noise under which a run plays its tool tasks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import USER
from redraft_core.loop.task import Task
from redraft_core.store.library import Library
from redraft_tasks.families.tools.faults import fault_weights
from redraft_tasks.families.tools.settings import (
    CLEAN,
    SUFFIXES,
    Condition,
    ToolTrackSettings,
)
from redraft_tasks.families.tools.task import NoiseConfig, ToolTask


def varied(task: ToolTask, **changes: Any) -> ToolTask:
    other = replace(task, **changes)
    other.info.calibration = task.info.calibration
    return other


def skills_for(tasks: Sequence[ToolTask], path: Path) -> dict[str, Sequence[str]]:
    """By environment. Some must have one."""
    library = Library(path)
    cards = {t.environment: library.card(t.environment, t.folder.spec.class_name) for t in tasks}
    skills: dict[str, Sequence[str]] = {name: c.skills if c else () for name, c in cards.items()}
    lacking = ", ".join(sorted(name for name, own in skills.items() if not own)[:10])
    if not any(skills.values()):
        why = "kept no skill" if any(cards.values()) else "has no line"
        raise UsageError(f"{path} {why} for these environments: {lacking}.")
    if lacking:
        notify(f"Note: {path} has no skill for {lacking}.")
    return skills


def under(
    tasks: Sequence[Task], condition: Condition, settings: ToolTrackSettings
) -> list[ToolTask]:
    noise = NoiseConfig(
        chance=settings.noise if condition in ("tool-noise", "both") else 0,
        weights=fault_weights(settings.faults),
        users=sorted({*settings.user_noise}) if condition in ("user-noise", "both") else (),
        user_is_model=USER in settings.roles,
        seed=settings.noise_seed,
    )
    return [varied(task, noise=noise) for task in tasks if isinstance(task, ToolTask)]


def by_condition(
    track: str, tasks: Sequence[Task], settings: ToolTrackSettings
) -> dict[str, Sequence[Task]]:
    """Each condition is a track of its own, so that reports compare like with like."""
    return {track + SUFFIXES[c]: under(tasks, c, settings) for c in settings.conditions or [CLEAN]}
