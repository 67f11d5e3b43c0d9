"""Which of a run's settings apply where a harness runs the conversation."""

from collections.abc import Collection, Mapping
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE, USER
from redraft_core.models.settings import Endpoint, Role
from redraft_tasks.families.harness.catalogue import BFCL, TAU2
from redraft_tasks.settings import RunSettings

_APPLY = {
    *Endpoint.model_fields,
    *("tasks", "n", "start_index", "shuffle", "seeds", "concurrency", "roles"),
    *("spending_cap", "gpu_hour_price", "gpu_count"),
}
_FIXED = {"rounds": (1,)}
_ROLES = {BFCL: (), TAU2: (USER, JUDGE)}


def refuse_unfit(name: str, given: Mapping[str, Any], origin: object = "Settings") -> None:
    """`given` is what the user has set for harnesses' tracks alone."""
    settings, usual = RunSettings.parse(given, origin), RunSettings().model_copy(update=_FIXED)
    for key in given.keys() - _APPLY:
        is_unconfined = key == "backend" and settings.backend == "none"
        if getattr(settings, key) != getattr(usual, key) and not is_unconfined:
            raise UsageError(
                f"--{key.replace('_', '-')} does not apply to {name}: its harness runs one attempt "
                "at each task, with its own prompts, tools and limits."
            )


def refuse_unused_roles(names: Collection[str], roles: Collection[str]) -> None:
    for role in roles:
        if not any(role in _ROLES[name] for name in names):
            raise UsageError(f"The role `{role}` has no part in {' or '.join(names)}.")


def for_harness(name: str, settings: RunSettings) -> RunSettings:
    """Without what is meant for other tracks, so that the run records only what it used."""
    roles = {
        # The harness's own temperature for both, and never the agent's.
        role: Role.parse({"temperature": 0} | own.model_dump(exclude_unset=True))
        for role, own in settings.roles.items()
        if role in _ROLES[name]
    }
    kept = settings.model_dump(include=_APPLY & settings.model_fields_set)
    backend = "bubblewrap" if name == BFCL and settings.backend != "none" else "none"
    settings = RunSettings.parse(kept | _FIXED | {"roles": roles, "backend": backend})
    if any(each.api != "chat" or each.is_rule_based for each in settings.endpoints.values()):
        raise UsageError(f"The harness of {name} needs real models behind chat completions.")
    if settings.tool_format:
        raise UsageError(
            f"--tool-format does not apply to {name}: its harness writes its own requests. "
            "Leave it out, and give the server a chat template that holds tool calls."
        )
    if name == TAU2 and not (USER in roles and roles[USER].model):
        raise UsageError(
            "tau2 needs a model to play the user, on which its scores depend. Give "
            "--roles.user.model, and unless it is at the agent's address, --roles.user.base-url "
            "and --roles.user.api-key-env. The harness's own choice is gpt-4.1-2025-04-14."
        )
    return settings
