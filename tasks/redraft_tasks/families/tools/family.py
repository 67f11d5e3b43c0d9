"""One conversation in which the agent serves a user's request through an environment's tools."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import SPEC
from redraft_core.chat.roles import SUMMARISER, USER
from redraft_core.loop.settings import StrategyName
from redraft_core.loop.task import Task
from redraft_tasks.admission import AdmissionRules
from redraft_tasks.families.tools.settings import ToolSettings, ToolTrackSettings, has_attempts
from redraft_tasks.families.tools.training import ToolTraining
from redraft_tasks.family import TOOLS, TasksByTrack
from redraft_tasks.folders.resources import FolderFamily, TaskResources
from redraft_tasks.noise.settings import CLEAN, SUFFIXES, condition_of
from redraft_tasks.reports import FamilyReport, RunView

if TYPE_CHECKING:
    from redraft_tasks.families.tools.mcp.sessions import Launcher
    from redraft_tasks.families.tools.task import ToolTask

ATTEMPTS = 4
"""The default under Reflexion and its control."""


class ToolTasks(FolderFamily[ToolTrackSettings]):
    ignores = frozenset({"baseline_first", "plateau"})
    roles = frozenset({SUMMARISER, USER})
    has_rounds = False
    training = ToolTraining(
        if_below_100="not_verified", is_judged_by_rounds=False, has_own_split=True
    )

    @property
    def admission(self) -> AdmissionRules[Any]:
        from redraft_tasks.families.tools.admission import ToolAdmission

        return ToolAdmission()

    def unused(self, stored: Mapping[str, Any]) -> set[str]:
        between_rounds = set() if has_attempts(stored) else {"patience", "min_gain"}
        return super().unused(stored) | between_rounds

    def defaults(self, given: ToolTrackSettings) -> dict[str, Any]:
        return super().defaults(given) | (
            {"rounds": (ATTEMPTS,)} if has_attempts(vars(given)) else {}
        )

    def why_not(self, strategy: StrategyName) -> str | None:
        return None if strategy == "reflexion" else "an episode that has ended cannot be continued"

    def resolve(
        self, settings: ToolTrackSettings, spec: None, is_evaluation: bool
    ) -> ToolTrackSettings:
        from redraft_tasks.families.tools.noise.fault_logs import error_rate, fit_weights

        if settings.control == "blind" or settings.actions != "tools":
            raise UsageError(
                "A tool task is one conversation of tool calls, without feedback. "
                "So it takes neither --control blind nor --actions reply."
            )
        rounds = _rounds(settings, is_evaluation)
        conditions = settings.chosen_conditions(is_evaluation)
        if not settings.noise and (settings.fault_logs or settings.faults != ("transient",)):
            rate = error_rate(settings.fault_logs) if settings.fault_logs else settings.USUAL_NOISE
            raise UsageError(f"--faults and --fault-logs need a rate, such as --noise {rate:.2g}.")
        if USER in settings.roles and not settings.user_noise:
            raise UsageError("The role `user` needs --user-noise, such as --user-noise plain.")
        decided: dict[str, Any] = {
            "rounds": rounds,
            "compact_at": 0,
            "conditions": conditions,
            "split": settings.split or ("evaluation" if is_evaluation else "mining"),
            "roles": {r: e for r, e in settings.roles.items() if r != USER or not e.is_rule_based},
        }
        if settings.fault_logs:
            decided["faults"] = fit_weights(settings.faults, settings.fault_logs)
        return settings.model_copy(update=decided)

    def recognises(self, folder: Path) -> bool:
        return (folder / SPEC).exists() and (folder / "tools.json").exists()

    def source_of(self, folder: Path) -> str:
        from redraft_tasks.families.tools.folder import ToolSpec

        return ToolSpec.read(folder / SPEC).held_out_as

    def text_of(self, folder: Path) -> str:
        from redraft_tasks.families.tools.folder import ToolSpec

        return ToolSpec.read(folder / SPEC).request

    def wanted(
        self, folders: dict[str, Path], settings: ToolTrackSettings, home: Path
    ) -> dict[str, Path]:
        """A task that names no split is in every one."""
        from redraft_tasks.families.tools.folder import ToolSpec

        if (split := settings.split) in (None, "all"):
            return folders
        kept = {n: f for n, f in folders.items() if ToolSpec.read(f / SPEC).split in (None, split)}
        if not kept:
            raise UsageError(
                f"No task in {home} is in the split `{split}`. Choose another with --split."
            )
        return kept

    async def open_task(
        self, folder: Path, settings: ToolTrackSettings, resources: TaskResources
    ) -> Task:
        from redraft_tasks.families.tools.baselines.experience import Advisor
        from redraft_tasks.families.tools.baselines.task import BaselineTask
        from redraft_tasks.families.tools.environments.base import PythonEnvironment
        from redraft_tasks.families.tools.environments.workers import EnvironmentWorkers
        from redraft_tasks.families.tools.folder import ToolFolder
        from redraft_tasks.families.tools.task import ToolTask

        own, image = ToolFolder(folder), resources.sandbox.image
        workers = resources.shared(EnvironmentWorkers, resources.sandbox)
        make: Callable[..., ToolTask] = ToolTask
        if (is_retried := has_attempts(vars(settings))) or settings.experience:
            given = settings.experience, settings.experience_examples
            advisor = resources.shared(Advisor, *given) if settings.experience else None
            make = partial(BaselineTask, has_attempts=is_retried, advisor=advisor)
        if not own.spec.mcp:
            return make(own, partial(PythonEnvironment, own, workers), image)
        launcher = resources.shared(launcher_for, own.spec.source, settings.mcp)
        from redraft_tasks.families.tools.mcp.environment import McpEnvironment

        return make(own, partial(McpEnvironment, own, workers, launcher), image)

    async def open_tasks(
        self, folders: Sequence[Path], settings: ToolTrackSettings, resources: TaskResources
    ) -> Sequence[Task]:
        tasks = cast("list[ToolTask]", await super().open_tasks(folders, settings, resources))
        if settings.experience:
            from redraft_tasks.families.tools.baselines.experience import Advisor

            advisor = resources.shared(Advisor, settings.experience, settings.experience_examples)
            advisor.refuse_own_tasks([task.folder for task in tasks])
        by_server = {task.environment: task for task in tasks if task.folder.spec.mcp}
        for name, task in by_server.items():
            await _check_server(task, resources.shared(launcher_for, name, settings.mcp))
        if not (path := settings.skill_library):
            return tasks
        skills = self.read_skills(tasks, path)
        return [task.with_changes(skills=skills[task.environment]) for task in tasks]

    def by_condition(
        self, track: str, tasks: Sequence[Task], settings: ToolTrackSettings
    ) -> TasksByTrack:
        """Each condition is a track of its own, so that reports compare like with like."""
        own = cast("list[ToolTask]", tasks)
        return {
            track + SUFFIXES[condition]: [task.under(condition, settings) for task in own]
            for condition in settings.conditions or [CLEAN]
        }

    def without_condition(self, track: str) -> str:
        return condition_of(track)[0]

    def with_noise(
        self, task: Task, settings: ToolTrackSettings, seed: int, clean_seeds: int
    ) -> Task:
        settings = settings.model_copy(update={"noise_seed": seed})
        return cast("ToolTask", task).under(settings.conditions[0], settings, clean_seeds)

    def with_passing_faults(self, task: Task) -> Task:
        own = cast("ToolTask", task)
        return own.with_changes(noise=replace(own.noise, needs_recovery=False))

    def read_skills(self, tasks: Sequence[Task], library: Path) -> Mapping[str, Sequence[str]]:
        from redraft_tasks.families.tools.skills import skills_for

        return skills_for(cast("list[ToolTask]", tasks), library)

    def skill_prompt(self, task: Task, skills: Mapping[str, Sequence[str]]) -> str:
        from redraft_tasks.families.tools.task import skill_text

        return skill_text(skills.get(cast("ToolTask", task).environment, ()))

    def report(self, run: RunView) -> FamilyReport:
        from redraft_tasks.families.tools.report import report

        return report(run)


def _rounds(settings: ToolTrackSettings, is_evaluation: bool) -> tuple[int, ...]:
    """Only the baselines have more than one. Raises UsageError if they do not fit the command."""
    is_retried = has_attempts(vars(settings))
    if (is_retried or settings.experience) and not is_evaluation:
        raise UsageError(
            "On tool tasks, --strategy reflexion, --control restart and --experience are baselines "
            "for `eval`. Episodes to learn from are played once, and without them."
        )
    if (
        settings.experience_examples != ToolSettings().experience_examples
        and not settings.experience
    ):
        raise UsageError("--experience-examples needs --experience.")
    if not is_retried and settings.budget > 1 and "rounds" in settings.model_fields_set:
        notify("Note: tool tasks have one round without --strategy reflexion or --control restart.")
    return settings.rounds if is_retried else (1,)


def launcher_for(name: str, server_files: Sequence[Path]) -> "Launcher":
    from redraft_tasks.families.tools.mcp.servers import read_servers

    if not (found := read_servers(server_files).get(name)):
        raise UsageError(
            f"The tasks of {name} need its MCP server. Name the server's file with --mcp."
        )
    from redraft_tasks.families.tools.mcp.sessions import Launcher

    return Launcher(*found)


async def _check_server(task: "ToolTask", launcher: "Launcher") -> None:
    try:
        served = await launcher.tools(task.info.id)
    except Failure as failure:
        raise UsageError(f"{task.info.id}: {failure.detail}.") from None
    if changed := [tool.name for tool in task.folder.tools if tool not in served]:
        raise UsageError(
            f"The server {task.environment} has changed or dropped {changed[0]} since "
            f"{task.info.id} was made. Make the tasks again."
        )


FAMILY = ToolTasks(TOOLS, ToolTrackSettings)
