"""The settings of tool tasks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import NonNegativeInt

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.loop.settings import BaselineSetting
from redraft_core.settings.base import Commas
from redraft_core.settings.traits import Trait
from redraft_tasks.noise.settings import NoiseSettings
from redraft_tasks.selection import TrackSettings

Split = Literal["mining", "selection", "evaluation", "resft", "orpo"]
FaultMode = Literal["recovery", "retry"]


class ToolSettings(NoiseSettings):
    split: Split | Literal["all"] | None = None
    """Which part of the tool tasks to take. Default: `evaluation` in `eval`. `synth resft` and
    `train orpo` take their own split if the tasks have it, and all else takes `mining`."""
    mcp: Annotated[tuple[Path, ...], Commas, Trait.OPERATIONAL] = ()
    """The YAML files that describe your MCP servers. The servers run outside the sandbox, with your
    rights."""
    experience: Annotated[Path | None, Trait.ADDED] = None
    """The folder from `redraft synth experience`. `eval` shows the agent its rules and examples,
    which is the ExpeL baseline."""
    experience_examples: Annotated[NonNegativeInt, Trait.ADDED] = 2
    """How many successful episodes from `--experience` the agent is shown. 0 shows only the
    rules."""
    fault_mode: Annotated[FaultMode | None, Trait.ADDED, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM] = (
        None
    )
    """With `recovery`, each fault fits its call and needs the right response, such as waiting. With
    `retry`, repeating the call solves the eight `transient` faults, as in Agent-Reflex's released
    code. Default: `recovery`."""

    def with_faults_of(self, stored: Mapping[str, Any]) -> Self:
        """Stored work goes on with its own faults."""
        begun = fault_mode_of(stored)
        if not stored.get("noise") or begun == (self.fault_mode or "recovery"):
            return self
        if self.fault_mode:
            raise UsageError(
                f"This was begun with --fault-mode {begun}. Leave the flag out to resume it, or "
                "use another --save-path."
            )
        notify(
            "Note: this began with faults that a retry solves, and keeps them (--fault-mode retry)."
        )
        return self.model_copy(update={"fault_mode": "retry"})


# NoiseSettings is inherited anyway, and is listed to keep its place in the order of keys.
class ToolTrackSettings(TrackSettings, ToolSettings, NoiseSettings, BaselineSetting):
    """All that tool tasks read."""

    SPLITS: ClassVar[tuple[str, ...]] = get_args(Split)
    USUAL_NOISE: ClassVar[float] = 0.2
    """The rate in Agent-Reflex's paper."""


def fault_mode_of(stored: Mapping[str, Any]) -> str:
    """Before there was such a setting, a retry solved the faults."""
    return str(stored.get("fault_mode", "retry") or "recovery")


def has_attempts(stored: Mapping[str, Any]) -> bool:
    """Whether a failed episode is followed by another. `stored` holds a run's settings."""
    return bool(stored.get("strategy") == "reflexion" or stored["control"] == "restart")


def noise_in_words(stored: Mapping[str, Any]) -> str:
    """Describes the noise in settings, as a run or a skill library stores them."""
    tools = f"{stored['noise']:g} of {','.join(stored['faults'])}" if stored["noise"] else ""
    users = f"{','.join(stored['user_noise'])} users" if stored["user_noise"] else ""
    return "; ".join(filter(None, [tools, users])) or "none"
