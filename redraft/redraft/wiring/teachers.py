"""Who makes rollouts: the rule-based teacher, or any number of endpoints and checkpoints."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from redraft.wiring.own_server import OwnServer
from redraft_core.models.settings import FREE_PRICES, NO_ENDPOINT, RULE_BASED, Endpoint
from redraft_core.settings.base import Settings
from redraft_core.settings.yaml_files import read_yaml
from redraft_serving.model import default_name
from redraft_tasks.settings import RunSettings

_OF_ONE_ADDRESS = {"api", "api_key_env", "input_price", "cached_price", "output_price"}


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ValueError("a teacher's name names its folder: use letters, digits, `.` and `-`.")
    return name


class Teacher(OwnServer, Endpoint):
    """An endpoint, or a checkpoint."""


Teachers = dict[Annotated[str, AfterValidator(_folder_name)], Teacher]


class _File(Settings):
    teachers: Annotated[Teachers, Field(min_length=1)]


def read_teachers(path: Path) -> Mapping[str, Teacher]:
    values = read_yaml(path)
    return _File.parse(values if [*values] == ["teachers"] else {"teachers": values}, path).teachers


def overrides(teacher: Teacher, name: str = "") -> dict[str, Any]:
    """A key and prices are never inherited by another address."""
    unset = Endpoint().model_dump(include=_OF_ONE_ADDRESS) if teacher.base_url else {}
    own = teacher.model_dump(exclude_unset=True, exclude=set(OwnServer.model_fields))
    if teacher.checkpoint:
        # Under the teacher's name too, since many checkpoints' folders have the same one.
        model = "-".join(filter(None, [name, default_name(teacher.checkpoint)]))
        return own | NO_ENDPOINT | FREE_PRICES | {"model": model}
    return unset | own


def for_rollouts(settings: RunSettings, wants_baseline: bool = True) -> RunSettings:
    decided: dict[str, Any] = {} if settings.model or settings.base_url else {"model": RULE_BASED}
    if settings.baseline_first is None:
        decided["baseline_first"] = wants_baseline
    return settings.model_copy(update=decided)
