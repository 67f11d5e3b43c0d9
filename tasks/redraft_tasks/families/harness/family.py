"""Benchmarks whose official harness runs the conversation, in place of the loop."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, cast

from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE, USER
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.task import Task
from redraft_core.models.settings import Role
from redraft_core.runner.cases import Player
from redraft_tasks.families.harness.catalogue import HarnessSpec
from redraft_tasks.families.harness.settings import HarnessSettings, HarnessTrackSettings
from redraft_tasks.family import HARNESS, Family, TasksByTrack, ToolText, Track
from redraft_tasks.noise.faults import CORRUPTIONS, LOST_REPLY, fault_weights
from redraft_tasks.noise.settings import CLEAN, SUFFIXES, NoiseSettings, condition_of
from redraft_tasks.reports import FamilyReport, RunView
from redraft_tasks.selection import TrackSettings

if TYPE_CHECKING:
    from redraft_tasks.families.harness.task import HarnessTask

_FIXED = {"rounds": (1,)}
_FAULTS = LOST_REPLY, *CORRUPTIONS
"""Those that can be true of a tool which has run."""


class Harnesses(Family[HarnessTrackSettings]):
    ignores = LoopSettings.model_fields.keys() | {"ray", "data_root", "data_path"}
    ignores |= {"search_price", "image", "fault_logs"}
    roles = frozenset({USER, JUDGE})
    records_unread = has_rounds = False
    training = None

    def unused(self, stored: Mapping[str, Any]) -> set[str]:
        return super().unused(stored) | {"backend"}  # Confinement changes no score.

    def refuse_unfit(
        self, specs: Sequence[HarnessSpec], given: TrackSettings, roles: Collection[str]
    ) -> None:
        usual = type(given)().model_copy(update=_FIXED)
        foreign = set.intersection(*map(_not_for, specs))
        for key in sorted(given.model_fields_set):
            is_read = self.reads(key) and key not in foreign
            applies = given.backend == "none" if key == "backend" else is_read
            if not applies and getattr(given, key) != getattr(usual, key):
                raise UsageError(
                    f"--{key.replace('_', '-')} does not apply to {specs[0].name}: its harness "
                    "runs one attempt at each task, with its own prompts, tools and limits. Leave "
                    "it out."
                )
        for role in roles:
            if not any(role in spec.roles for spec in specs):
                names = " or ".join(spec.name for spec in specs)
                raise UsageError(
                    f"The role `{role}` has no part in {names}. Leave out its settings."
                )

    def resolve(
        self, settings: HarnessTrackSettings, spec: HarnessSpec, is_evaluation: bool
    ) -> HarnessTrackSettings:
        name = spec.name
        if not is_evaluation:
            raise UsageError(f"{name} is for `redraft eval` alone: its cases are no training data.")
        roles = {
            # The harness's own temperature, and never the agent's.
            role: Role.parse({**spec.role_defaults, **own.model_dump(exclude_unset=True)})
            for role, own in settings.roles.items()
            if role in spec.roles
        }
        backend = "bubblewrap" if spec.runs_replies and settings.backend != "none" else "none"
        unset = HarnessTrackSettings().model_dump(include=_not_for(spec))
        settings = settings.model_copy(update=unset | _FIXED | {"roles": roles, "backend": backend})
        if any(each.api != "chat" or each.is_rule_based for each in settings.endpoints.values()):
            raise UsageError(
                f"The harness of {name} needs real models behind chat completions. Give --model "
                "and --base-url, and use neither a rule-based model nor --api responses."
            )
        if settings.tool_format:
            raise UsageError(
                f"--tool-format does not apply to {name}: its harness writes its own requests. "
                "Leave it out, and give the server a chat template that holds tool calls."
            )
        if spec.needs_user(settings.tasks) and not (USER in roles and roles[USER].model):
            raise UsageError(
                f"{name} needs a model to play the user, on which its scores depend. Give "
                "--roles.user.model, and unless it is at the agent's address, "
                "--roles.user.base-url and --roles.user.api-key-env. The harness's own choice is "
                f"{spec.roles[USER]}."
            )
        return settings.model_copy(update=_decided_noise(settings, name))

    def open(
        self, track: Track, settings: HarnessTrackSettings, only_grades: bool
    ) -> AbstractAsyncContextManager[Sequence[Task]]:
        from redraft_tasks.families.harness.task import open_harness

        return open_harness(track.spec, settings)

    async def tool_texts(self, spec: HarnessSpec) -> tuple[list[ToolText], list[str]]:
        from redraft_tasks.families.harness.texts import read_texts

        return await read_texts(spec)

    def by_condition(
        self, track: str, tasks: Sequence[Task], settings: HarnessTrackSettings
    ) -> TasksByTrack:
        own = cast("list[HarnessTask]", tasks)
        return {
            track + SUFFIXES[condition]: [task.under(condition, settings) for task in own]
            for condition in settings.conditions or [CLEAN]
        }

    def without_condition(self, track: str) -> str:
        return condition_of(track)[0]

    def player(self) -> Player:
        from redraft_tasks.families.harness.player import HarnessPlayer

        return HarnessPlayer()

    def report(self, run: RunView) -> FamilyReport:
        from redraft_tasks.families.harness.noise_report import with_noise
        from redraft_tasks.families.harness.report import report

        return with_noise(run, report(run))


def _not_for(spec: HarnessSpec) -> set[str]:
    """The settings that only other harnesses take."""
    noise = () if spec.takes_noise else NoiseSettings.model_fields
    return {*HarnessSettings.model_fields, *noise} - {*spec.own_settings, "max_replies"}


def _decided_noise(settings: NoiseSettings, track: str) -> dict[str, Any]:
    conditions = settings.chosen_conditions(is_evaluation=True)
    if not settings.noise:
        if settings.faults != NoiseSettings().faults:
            raise UsageError("--faults needs a rate, such as --noise 0.2.")
        return {"conditions": conditions if settings.user_noise else ()}
    faults = settings.faults if "faults" in settings.model_fields_set else _FAULTS
    if unfit := [family for family in fault_weights(faults) if family not in _FAULTS]:
        raise UsageError(
            f"The fault `{unfit[0]}` cannot be injected into {track}, whose harness has run a tool "
            f"before Redraft sees its result. Leave --faults out, or name some of "
            f"{', '.join(_FAULTS)}."
        )
    return {"conditions": conditions, "faults": faults}


FAMILY = Harnesses(HARNESS, HarnessTrackSettings)
