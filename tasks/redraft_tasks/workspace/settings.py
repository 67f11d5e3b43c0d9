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
    """The cores for each of the agent's commands, as far as the machine has them."""
    memory_gib: PositiveFloat = 4
    """The memory for each of the agent's commands in GiB, as far as the machine has it."""
    disk_gib: PositiveFloat = 4
    """The most that the agent's working folder may hold, in GiB."""
    command_seconds: PositiveInt = 3600
    """The longest time limit that the agent may give a command, in seconds."""
    gpu_ids: Annotated[tuple[NonNegativeInt, ...], Commas, ComparedAs(bool)] = ()
    """GPUs for the agent's commands, as `nvidia-smi` numbers them, such as `0,1`. Each command gets
    one to itself."""
    network: bool = False
    """Let the agent's commands use the network. Reports say so."""
    packages: Annotated[tuple[str, ...], BeforeValidator(_requirements)] = ()
    """Python packages for the agent's commands, such as `sentencepiece==0.2`. `redraft download`
    must fetch them first."""
    pretrained: Annotated[tuple[str, ...], Commas, AfterValidator(_hub_names)] = ()
    """Hugging Face models that the agent's commands can load by name. `redraft download` must fetch
    them first."""


class CodingSettings(TrackSettings, WorkspaceSettings, BaselineSetting):
    """All that a task with a workspace reads."""
