"""AREX-2's names, flags and variables, in Redraft's terms."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from redraft_core.config import Settings
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.settings import JUDGE, SUMMARISER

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


class JudgeFlags(Settings):
    judge_model: str | None = None
    """The model that judges a research track's answers."""
    judge_base_url: str | None = None
    """The judge's address."""
    judge_api_key_env: str | None = None
    """The variable that holds the judge's key."""


class RoleFlags(JudgeFlags):
    summary_model: str | None = None
    """The model that reads pages and writes notes. Default: the agent's."""
    summary_base_url: str | None = None
    """Its address. Default: the agent's."""
    summary_api_key_env: str | None = None
    """The variable that holds its key."""
    mode: Literal["refine_summary", "direct", "return"] | None = None
    """As in AREX-2: `direct` is --rounds 1, and `refine_summary` the default."""
    model_name: Annotated[str | None, Parameter(show=False)] = None
    num_tasks: Annotated[int | None, Parameter(show=False)] = None
    tokenizer_path: Annotated[str | None, Parameter(show=False)] = None
    extra: Annotated[list[str] | None, Parameter(show=False, allow_leading_hyphen=True)] = None


def from_flags(flags: JudgeFlags | None) -> dict[str, Any]:
    given = flags.model_dump(exclude_none=True) if flags else {}
    if given.get("extra") or given.get("mode") == "return":
        raise UsageError(
            "--extra and --mode return reach into AREX-2's own runner, and have no counterpart. "
            "See `redraft eval --help` for the settings, such as --rounds and --extra-body."
        )
    if "tokenizer_path" in given:
        say("Note: no tokenizer is needed, because the endpoint counts the tokens.")
    renamed = {"model": given.get("model_name"), "n": given.get("num_tasks")}
    renamed["rounds"] = 1 if given.get("mode") == "direct" else None
    return _with_roles(renamed, given)


def from_environment() -> dict[str, Any]:
    def read(name: str, *prefixes: str) -> str | None:
        return next(filter(None, (os.environ.get(p + name.upper()) for p in prefixes)), None)

    plain = {name: read(name, "AREX_") for name in ("base_url", "api_key_env", "data_root")}
    roles = {name: value for name in ROLE_NAMES if (value := read(name, "REDRAFT_", "AREX_"))}
    return _with_roles({**plain, "model": read("model_name", "AREX_")}, roles)


def _with_roles(settings: Mapping[str, Any], flat: Mapping[str, Any]) -> dict[str, Any]:
    roles = {
        role: {key: flat[name] for key in _ENDPOINT if (name := f"{prefix}_{key}") in flat}
        for prefix, role in _ROLES.items()
    }
    found = {**settings, "roles": {role: keys for role, keys in roles.items() if keys}}
    return {key: value for key, value in found.items() if value}
