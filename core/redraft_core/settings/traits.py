"""What a setting means for resuming and comparing runs. Each field declares that itself:

    concurrency: Annotated[PositiveInt, Trait.OPERATIONAL] = 8

A field without a trait defines the experiment, so a run refuses to resume with another value.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from redraft_core.settings.base import Settings


class Trait(Enum):
    OPERATIONAL = auto()
    """It has no effect on the results, and is never compared."""
    MAY_CHANGE = auto()
    """Stored work accepts a new value, such as more rounds. A recipe's stage then runs again."""
    VARIES_BY_ARM = auto()
    """Runs that differ in it may be compared."""
    JUDGING = auto()
    """A regrade may replace it."""
    LOCAL = auto()
    """It names files of this machine, so a data card leaves it out."""
    ADDED = auto()
    """It is newer than format 1. At its default, which is how older runs behaved, it is skipped."""


@dataclass(frozen=True)
class ComparedAs:
    """Only this view of the value counts."""

    view: Callable[[Any], Any]


def fields_with(kind: type[Settings], trait: Trait) -> set[str]:
    return {name for name, field in kind.model_fields.items() if trait in field.metadata}


def defining(settings: Settings, **dump_options: Any) -> dict[str, Any]:
    """The values that define an experiment. Their keys and order go into stored checksums."""
    return defining_values(type(settings), settings.model_dump(**dump_options))


def defining_values(
    kind: type[Settings], values: Mapping[str, Any], ignored: Set[str] = frozenset()
) -> dict[str, Any]:
    """`defining`, for stored settings. In `ignored`, KEY.NAME is one entry of a mapping."""
    kept = {}
    for key, value in values.items():
        field = kind.model_fields.get(key) or FieldInfo()
        if isinstance(value, dict):
            value = {name: own for name, own in value.items() if f"{key}.{name}" not in ignored}
        is_as_before = Trait.ADDED in field.metadata and _is_default(field, value)
        if not (key in ignored or Trait.OPERATIONAL in field.metadata or is_as_before):
            kept[key] = _compared(field, value)
    return kept


def _is_default(field: FieldInfo, value: Any) -> bool:
    default = field.get_default(call_default_factory=True)
    return bool(to_jsonable_python(value) == to_jsonable_python(default))


def _compared(field: FieldInfo, value: Any) -> Any:
    for trait in field.metadata:
        if isinstance(trait, ComparedAs):
            return trait.view(value)
    if not (isinstance(value, dict) and (inner := _settings_in(field.annotation))):
        return value
    if get_origin(field.annotation) is dict:
        return {name: defining_values(inner, each or {}) for name, each in value.items()}
    return defining_values(inner, value)


def _settings_in(annotation: Any) -> type[Settings] | None:
    kinds = (each for each in (annotation, *get_args(annotation)) if type(each) is type(Settings))
    return next((kind for kind in kinds if issubclass(kind, Settings)), None)
