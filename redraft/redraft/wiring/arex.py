"""AREX-2's names and variables, in Redraft's terms."""

import os
from collections.abc import Mapping
from typing import Any

from redraft_core.chat.roles import JUDGE, SUMMARISER

_NAMES = {
    "BrowseComp": "browsecomp",
    "HLE": "hle",
    "GAIA": "gaia",
    "GAIA-2023-validation-text-103": "gaia",
    "DeepSearch-QA": "deepsearchqa",
    "DeepSearchQA": "deepsearchqa",
}
_ENDPOINT = ("model", "base_url", "api_key_env")
_ROLES = {"judge": JUDGE, "summary": SUMMARISER}
ROLE_NAMES = frozenset(f"{role}_{key}" for role in _ROLES for key in _ENDPOINT)


def track_name(name: str) -> str:
    return _NAMES.get(name, name)


def from_environment() -> dict[str, Any]:
    def read(name: str, *prefixes: str) -> str | None:
        return next(filter(None, (os.environ.get(p + name.upper()) for p in prefixes)), None)

    plain = {name: read(name, "AREX_") for name in ("base_url", "api_key_env", "data_root")}
    roles = {name: value for name in ROLE_NAMES if (value := read(name, "REDRAFT_", "AREX_"))}
    return with_roles({**plain, "model": read("model_name", "AREX_")}, roles)


def with_roles(settings: Mapping[str, Any], flat: Mapping[str, Any]) -> dict[str, Any]:
    roles = {
        role: {key: flat[name] for key in _ENDPOINT if (name := f"{prefix}_{key}") in flat}
        for prefix, role in _ROLES.items()
    }
    found = {**settings, "roles": {role: keys for role, keys in roles.items() if keys}}
    return {key: value for key, value in found.items() if value not in (None, {})}
