"""What a coding agent's commands may use."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, PositiveFloat, PositiveInt

from redraft_core.loop.settings import BaselineSetting
from redraft_core.settings.base import HUB_NAME, Commas, Settings, split_commas
from redraft_core.settings.traits import ComparedAs
from redraft_tasks.selection import TrackSettings


def _requirements(value: Any) -> list[str]:
    """The text is kept as it was typed, since checksums hold it."""
    # The commas in `numpy>=2,<3` and `ray[data,tune]` start no new requirement.
    listed = re.split(r",(?![<>=!~]|[^][]*\])", ",".join(split_commas(value)).replace(" ", ""))
    if not all(map(_is_name_and_version, filter(None, listed))):
        raise ValueError("takes names with versions, such as timm==1.0, and no paths or URLs.")
    return sorted(set(filter(None, listed)))


def _is_name_and_version(text: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement  # Few commands need it.

    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        return False
    return not (parsed.url or parsed.marker or "===" in text)  # Any text may follow `===`.


def _hub_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(map(HUB_NAME.fullmatch, names)):
        raise ValueError("takes Hugging Face models as OWNER/NAME.")
    return tuple(sorted(set(names)))


class WorkspaceSettings(Settings):
    cpus: PositiveInt = 1
    """Cores for a coding agent's command, if the machine has that many."""
    memory_gib: PositiveFloat = 4
    """Memory for a coding agent's command, if the machine has that much."""
    disk_gib: PositiveFloat = 4
    """The size of a coding agent's workspace."""
    command_seconds: PositiveInt = 3600
    """The longest time-out that a coding agent may give a command."""
    gpu_ids: Annotated[tuple[NonNegativeInt, ...], Commas, ComparedAs(bool)] = ()
    """GPUs as nvidia-smi numbers them, such as 0,1. Each command gets one to itself."""
    network: bool = False
    """Let a coding agent's commands use the network. Reports say so."""
    packages: Annotated[tuple[str, ...], BeforeValidator(_requirements)] = ()
    """Python packages for its commands, such as sentencepiece==0.2, from `redraft download`."""
    pretrained: Annotated[tuple[str, ...], Commas, AfterValidator(_hub_names)] = ()
    """Hugging Face models that its commands can load by name, from `redraft download`."""


class CodingSettings(TrackSettings, WorkspaceSettings, BaselineSetting):
    """All that a task with a workspace reads."""
