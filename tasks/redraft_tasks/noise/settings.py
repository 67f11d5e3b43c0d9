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
    """On tool tasks, `tau2` and `vitabench`, the chance that a call meets an injected fault."""
    faults: Annotated[tuple[str, ...], Commas, AfterValidator(_known_faults)] = ("transient",)
    """Fault families, or the groups `transient`, `hard` and `all`. Each may end in =WEIGHT."""
    fault_logs: Annotated[Path | None, Trait.OPERATIONAL] = None
    """A JSONL file of your own tools' returns, to which the transient families are fitted."""
    noise_seed: NonNegativeInt = 0
    """Another one gives other faults and users."""
    user_noise: Annotated[tuple[UserKind, ...], Commas] = ()
    """Simulated users to draw from. Rule-based, unless --roles.user has a model or checkpoint."""
    conditions: Annotated[tuple[Condition, ...], Commas] = ()
    """Default: in `eval`, clean and each noise on its own; otherwise all noise at once."""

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
