"""Resolves settings: flag, then environment or `.env`, then preset, then default."""

import os
from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from redraft_core.base.errors import UsageError, suggest
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import merge, nested

PREFIX = "REDRAFT_"
S = TypeVar("S", bound=Settings)


def _from_environment(kind: type[Settings]) -> dict[str, Any]:
    layers = []
    for variable, value in os.environ.items():
        if variable.startswith(PREFIX) and value:
            path = variable.removeprefix(PREFIX).lower().split("__")
            if path[0] in kind.model_fields:
                layers.append(nested(path, value))
            else:
                _require_known(variable, path[0])
    return reduce(merge, layers, {})


def _require_known(variable: str, key: str) -> None:
    from redraft.recipes.recipe import SETTINGS_NAMES
    from redraft.wiring.arex import ROLE_NAMES

    if key not in SETTINGS_NAMES | ROLE_NAMES:
        known = (PREFIX + name.upper() for name in SETTINGS_NAMES)
        raise UsageError(f"The variable {variable} is unknown. {suggest(variable, known)}")


def values_of(flags: Settings | Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that the user gave, without the defaults."""
    if isinstance(flags, Settings):
        return flags.model_dump(exclude_unset=True)
    return dict(flags or {})


def resolve(
    kind: type[S],
    flags: Settings | Mapping[str, Any] | None,
    preset: Mapping[str, Any] | None = None,
    origin: object = "Settings",
) -> S:
    layers = [preset or {}, _from_environment(kind), values_of(flags)]
    return kind.parse(reduce(merge, layers, {}), origin)
