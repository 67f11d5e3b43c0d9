"""The base class of all settings, and the forms in which lists are typed."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from redraft_core.base.errors import InvalidSettings, suggest
from redraft_core.settings.wording import explain, unexplained

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
"""A model on Hugging Face, as OWNER/NAME."""


class Settings(pydantic.BaseModel):
    """Frozen settings in which an unknown key is an error that suggests the nearest one."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: object = "Settings") -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            plain, raw = explain(error), unexplained(error)
            raise InvalidSettings(f"{origin}: {plain}", f"{origin}: {raw}") from None


def split_commas(value: Any) -> Any:
    """Let a list be typed as `a,b`, or as its only item."""
    items = value if isinstance(value, list | tuple) else [value]
    return [part.strip() for item in items for part in str(item).split(",") if part.strip()]


Commas = pydantic.BeforeValidator(split_commas)
Names = Annotated[tuple[str, ...], Commas]


def _pairs(value: Any) -> Any:
    """Let a mapping be typed as `a=1,b=2`."""
    items = (
        [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else split_commas(value)
    )
    if odd := [item for item in items if not all(item.rpartition("=")[::2])]:
        raise ValueError(f"'{odd[0]}' must be a name and a value, joined by `=`.")
    return items


Pairs = Annotated[tuple[str, ...], pydantic.BeforeValidator(_pairs)]


def expanded(path: str) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)
