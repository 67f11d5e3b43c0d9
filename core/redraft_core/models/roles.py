"""Completes the endpoints of the roles other than the agent's."""

import os
from typing import TypeVar

from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE, USER
from redraft_core.models.settings import FREE_PRICES, ModelSettings

S = TypeVar("S", bound=ModelSettings)


def with_complete_roles(settings: S) -> S:
    """The judge must be named in full. Other roles take what they lack from the agent."""
    roles = dict(settings.roles)
    for role in sorted(role for role, own in roles.items() if own.serve and not own.checkpoint):
        raise UsageError(f"roles.{role}.serve goes with roles.{role}.checkpoint.")
    if (judge := roles.get(JUDGE)) and not judge.checkpoint:
        key = judge.api_key_env or variable_if_set("JUDGE_API_KEY")
        roles[JUDGE] = judge.model_copy(update={"api_key_env": key})
        if bool(judge.model) != bool(judge.base_url):
            raise UsageError("A judge needs both --judge-model and --judge-base-url.")
        if not judge.model:
            del roles[JUDGE]
    for role in roles.keys() - {JUDGE}:
        own = roles[role]
        inherited = {"timeout", "retries"}
        # A user that is cut off would count against the agent.
        inherited |= {"max_output_tokens"} if role != USER else set()
        if not own.checkpoint:
            # A key goes only to the address that it was given for.
            is_same_place = own.base_url in (None, settings.base_url)
            inherited |= {"model", "base_url"} | (
                {"api_key_env", "api"} if is_same_place else set()
            )
            if own.model in (None, settings.model):
                inherited |= {"temperature", "top_p", "extra_body"}
        given = own.model_dump(exclude_unset=True, exclude_none=True)
        lacking = settings.model_dump(include=inherited - given.keys())
        roles[role] = own.model_copy(update=lacking)
    return settings.model_copy(update={"roles": roles})


def without_judge(settings: S) -> S:
    """For tasks that need none, whose runs must not depend on who it is."""
    roles = {role: each for role, each in settings.roles.items() if role != JUDGE}
    return with_complete_roles(settings.model_copy(update={"roles": roles}))


def as_served(settings: S, name: str, key_variable: str | None = None) -> S:
    """With a checkpoint of that name as the agent, and in each role that names no other model."""
    for role, own in settings.roles.items():
        is_the_agents = not own.base_url and own.model in (settings.model, name)
        if bool(own.model) != bool(own.base_url) and not (is_the_agents or own.checkpoint):
            raise UsageError(
                f"The {role} needs both a model and a base_url, or neither to be the served model."
            )
    served = {"model": name, "api_key_env": key_variable, **FREE_PRICES}
    return with_complete_roles(settings.model_copy(update=served))


def variable_if_set(variable: str) -> str | None:
    return variable if os.environ.get(variable) else None
