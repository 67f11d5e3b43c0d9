"""Which tool tasks a run takes, and under what skills and noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import SPEC
from redraft_core.chat.roles import USER
from redraft_core.loop.task import Task
from redraft_core.store.library import Library
from redraft_tasks.families.tools.faults import fault_weights
from redraft_tasks.families.tools.settings import Condition, ToolSettings
from redraft_tasks.settings import RunSettings

# Every run comes through here, and only one of tool tasks needs to import their modules.
if TYPE_CHECKING:
    from redraft_tasks.families.tools.task import ToolTask
    from redraft_tasks.folders.resources import TaskResources

USUAL_NOISE = 0.2
"""The paper's."""
CLEAN: Condition = "clean"
_SUFFIXES: dict[Condition, str] = {
    CLEAN: "",
    "tool-noise": "+tool-noise",
    "user-noise": "+user-noise",
    "both": "+tool-and-user-noise",
}


def for_tool_tasks(settings: RunSettings, is_evaluation: bool) -> RunSettings:
    """With all that was left open decided, so that the run records it."""
    from redraft_tasks.families.tools.fault_logs import error_rate, fit_weights

    if settings.control or settings.actions != "tools":
        raise UsageError(
            "A tool task is one conversation of tool calls, without feedback. "
            "So it takes neither --control nor --actions reply."
        )
    if settings.budget > 1 and "rounds" in settings.model_fields_set:
        notify("Note: tool tasks have one round, since nothing may tell the agent how it did.")
    noises: dict[Condition, object] = {
        "tool-noise": settings.noise,
        "user-noise": settings.user_noise,
    }
    given = [name for name, is_set in noises.items() if is_set]
    possible: list[Condition] = [CLEAN, *given]
    if settings.noise and settings.user_noise:
        possible.append("both")
    for condition in {*settings.conditions} - {*possible}:
        flags = {"tool-noise": "--noise", "user-noise": "--user-noise"}
        lacking = [flags[n] for n in noises if n not in given and condition in (n, "both")]
        raise UsageError(f"The condition {condition} needs {' and '.join(lacking)}.")
    if not settings.noise and (settings.fault_logs or settings.faults != ("transient",)):
        rate = error_rate(settings.fault_logs) if settings.fault_logs else USUAL_NOISE
        raise UsageError(f"--faults and --fault-logs need a rate, such as --noise {rate:.2g}.")
    user = settings.roles.get(USER)
    if user and not settings.user_noise:
        raise UsageError("The role `user` needs --user-noise, such as --user-noise plain.")
    usual = [CLEAN, *given] if is_evaluation else possible[-1:]
    decided: dict[str, Any] = {
        "rounds": (1,),
        "compact_at": 0,
        "conditions": tuple(each for each in possible if each in (settings.conditions or usual)),
        "split": settings.split or ("evaluation" if is_evaluation else "mining"),
        "roles": {r: e for r, e in settings.roles.items() if r != USER or not e.is_rule_based},
    }
    if settings.fault_logs:
        decided["faults"] = fit_weights(settings.faults, settings.fault_logs)
    return settings.model_copy(update=decided)


def without_tool_settings(settings: RunSettings) -> RunSettings:
    unset = ToolSettings().model_dump() | {"skills": settings.skill_folder}
    return settings.model_copy(update=unset)


def in_split(folders: Mapping[str, Path], split: str | None, home: Path) -> dict[str, Path]:
    """A task that names no split is in every one."""
    from redraft_tasks.families.tools.folder import ToolSpec

    if split in (None, "all"):
        return dict(folders)
    kept = {n: f for n, f in folders.items() if ToolSpec.read(f / SPEC).split in (None, split)}
    if not kept:
        raise UsageError(f"No task in {home} is in the split `{split}`. See --split.")
    return kept


def varied(task: ToolTask, **changes: Any) -> ToolTask:
    other = replace(task, **changes)
    other.info.calibration = task.info.calibration
    return other


async def prepared(
    opened: Sequence[Task], settings: RunSettings, opener: TaskResources
) -> list[ToolTask]:
    from redraft_tasks.families.tools.task import ToolTask

    tasks = [task for task in opened if isinstance(task, ToolTask)]
    for task in {task.environment: task for task in tasks if task.folder.spec.mcp}.values():
        await _check_server(task, opener)
    if not (path := settings.skill_library):
        return tasks
    skills = skills_for(tasks, path)
    return [varied(task, skills=skills[task.environment]) for task in tasks]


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


async def _check_server(task: ToolTask, opener: TaskResources) -> None:
    try:
        served = await opener.launcher(task.environment).tools(task.info.id)
    except Failure as failure:
        raise UsageError(f"{task.info.id}: {failure.detail}.") from None
    if changed := [tool.name for tool in task.tools if tool not in served]:
        raise UsageError(
            f"The server {task.environment} has changed or dropped {changed[0]} since "
            f"{task.info.id} was made. Make the tasks again."
        )


def under(tasks: Sequence[Task], condition: Condition, settings: RunSettings) -> list[ToolTask]:
    from redraft_tasks.families.tools.task import NoiseConfig, ToolTask

    noise = NoiseConfig(
        chance=settings.noise if condition in ("tool-noise", "both") else 0,
        weights=fault_weights(settings.faults),
        users=sorted({*settings.user_noise}) if condition in ("user-noise", "both") else (),
        user_is_model=USER in settings.roles,
        seed=settings.noise_seed,
    )
    return [varied(task, noise=noise) for task in tasks if isinstance(task, ToolTask)]


def by_condition(
    track: str, tasks: Sequence[Task], settings: RunSettings
) -> dict[str, Sequence[Task]]:
    """Each condition is a track of its own, so that reports compare like with like."""
    return {track + _SUFFIXES[c]: under(tasks, c, settings) for c in settings.conditions or [CLEAN]}


def condition_of(track: str) -> tuple[str, Condition]:
    """The name of the clean track, too."""
    found = next((c for c, end in _SUFFIXES.items() if end and track.endswith(end)), CLEAN)
    return track.removesuffix(_SUFFIXES[found]), found
