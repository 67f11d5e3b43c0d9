"""The settings of noise, and the conditions under which a task is played."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt

from redraft_core.base.errors import UsageError
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.traits import Trait
from redraft_tasks.noise.faults import fault_weights

UserKind = Literal["plain", "vague", "contradictory", "digressive"]
Condition = Literal["clean", "tool-noise", "user-noise", "both"]
CLEAN: Condition = "clean"
SUFFIXES: dict[Condition, str] = {
    CLEAN: "",
    "tool-noise": "+tool-noise",
    "user-noise": "+user-noise",
    "both": "+tool-and-user-noise",
}
WITH_FAULTS, WITH_USERS = ("tool-noise", "both"), ("user-noise", "both")


def _known_faults(faults: tuple[str, ...]) -> tuple[str, ...]:
    fault_weights(faults)
    return faults


class NoiseSettings(Settings):
    noise: Annotated[float, Field(ge=0, le=1)] = 0
    """The chance that Redraft makes a tool call go wrong, from 0 to 1. It applies to tool tasks,
    `tau2` and `vitabench`."""
    faults: Annotated[tuple[str, ...], Commas, AfterValidator(_known_faults)] = ("transient",)
    """The kinds of fault to inject, by name or as the groups `transient`, `hard` and `all`. Each
    may have a weight, as in `all,lost_reply=4`."""
    fault_logs: Annotated[Path | None, Trait.OPERATIONAL] = None
    """A JSONL file of what your own tools returned. The `transient` faults are then as frequent,
    relative to each other, as in that file."""
    noise_seed: NonNegativeInt = 0
    """The seed from which faults and simulated users are drawn."""
    user_noise: Annotated[tuple[UserKind, ...], Commas] = ()
    """The kinds of simulated user that the agent may meet. Rules play the user, unless
    `--roles.user.model` or `--roles.user.checkpoint` names a model."""
    conditions: Annotated[tuple[Condition, ...], Commas] = ()
    """The conditions under which each task is played. Default: `eval` plays it clean and under each
    noise on its own, and other commands apply all noise at once."""

    def chosen_conditions(self, is_evaluation: bool) -> tuple[Condition, ...]:
        tools = [] if self.noise else ["--noise"]
        users = [] if self.user_noise else ["--user-noise"]
        lacking_flags = {CLEAN: [], "tool-noise": tools, "user-noise": users, "both": tools + users}
        possible = [each for each, flags in lacking_flags.items() if not flags]
        for condition in self.conditions:
            if flags := lacking_flags[condition]:
                raise UsageError(f"The condition {condition} needs {' and '.join(flags)}.")
        usual = [each for each in possible if each != "both"] if is_evaluation else possible[-1:]
        return tuple(each for each in possible if each in (self.conditions or usual))


def condition_of(track: str) -> tuple[str, Condition]:
    """Splits a recorded track's name into the clean track's name and the condition."""
    found = next((c for c, end in SUFFIXES.items() if end and track.endswith(end)), CLEAN)
    return track.removesuffix(SUFFIXES[found]), found
