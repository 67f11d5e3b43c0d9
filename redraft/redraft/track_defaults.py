"""A track's settings: its own defaults, under the user's file, environment and flags."""

import os
from collections.abc import Iterable, Mapping, Set
from typing import Any

from redraft.wiring import arex
from redraft.wiring.environment import resolve
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE, USER
from redraft_core.settings.presets import load_preset, merge, shipped
from redraft_core.store.run import MANIFEST
from redraft_tasks.families.harness.catalogue import HARNESSES
from redraft_tasks.families.harness.settings import for_harness
from redraft_tasks.families.research.sets import HLE
from redraft_tasks.families.research.sources import chosen_sources
from redraft_tasks.families.tools.conditions import for_tool_tasks
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import kind_of_track


def track_settings(
    name: str,
    flags: Mapping[str, Any],
    file: Mapping[str, Any],
    origin: object,
    is_evaluation: bool = True,
) -> RunSettings:
    file = merge(file, arex.from_environment())
    return over_track_defaults(
        name, resolve(RunSettings, flags, file, origin), origin, is_evaluation
    )


def over_track_defaults(
    name: str, given: RunSettings, origin: object, is_evaluation: bool = True
) -> RunSettings:
    """What `given` leaves unset is the track's own."""
    kind = kind_of_track(name)
    preset = name if kind == "harness" else kind
    has_defaults = preset in shipped("tracks") and (kind, given.profile) != ("research", "default")
    defaults = load_preset("tracks", preset) if has_defaults else {}
    if kind == "harness":  # Its temperature of 0 must not clash with another track's control.
        given = given.model_copy(update={"control": None})
    settings = RunSettings.parse(merge(defaults, given.model_dump(exclude_unset=True)), origin)
    if kind == "harness":
        if not is_evaluation:
            raise UsageError(f"{name} is for `redraft eval` alone: its cases are no training data.")
        return with_whole_roles(for_harness(name, settings))
    if kind == "tools":
        settings = for_tool_tasks(settings, is_evaluation)
    if kind != "research":
        return without_judge(settings)
    if settings.replay and (settings.replay / name / MANIFEST).exists():
        settings = settings.model_copy(update={"replay": settings.replay / name})
    wants_code = name == HLE if settings.code_interpreter is None else settings.code_interpreter
    usual_key = _if_set("MODEL_API_KEY") if settings.base_url else None
    decided = {
        "profile": "refine-equal" if has_defaults else "default",
        "code_interpreter": wants_code,
        "api_key_env": settings.api_key_env or usual_key,
        **chosen_sources(settings),
    }
    return with_whole_roles(settings.model_copy(update=decided))


def warn_of_missing_harnesses(tracks: Iterable[str]) -> None:
    """For a command that does not load them."""
    for name in sorted(HARNESSES.keys() & set(tracks)):
        from redraft_tasks.families.harness.process import find_python

        try:
            find_python(name)
        except UsageError as error:
            notify(f"Warning: {error}")


def with_tool_defaults(settings: RunSettings, given: Set[str], is_evaluation: bool) -> RunSettings:
    """For a recipe's tool tasks. The keys in `given` are the user's."""
    defaults = RunSettings.parse(load_preset("tracks", "tools"))
    usual = defaults.model_dump(include=defaults.model_fields_set - given)
    return with_whole_roles(for_tool_tasks(settings.model_copy(update=usual), is_evaluation))


def without_judge(settings: RunSettings) -> RunSettings:
    """For tasks that need none, whose runs must not depend on who it is."""
    roles = {role: each for role, each in settings.roles.items() if role != JUDGE}
    return with_whole_roles(settings.model_copy(update={"roles": roles}))


def with_whole_roles(settings: RunSettings) -> RunSettings:
    """The judge must be named in full. Other roles take what they lack from the agent."""
    roles = dict(settings.roles)
    if judge := roles.get(JUDGE):
        key = judge.api_key_env or _if_set("JUDGE_API_KEY")
        roles[JUDGE] = judge.model_copy(update={"api_key_env": key})
        if bool(judge.model) != bool(judge.base_url):
            raise UsageError("A judge needs both --judge-model and --judge-base-url.")
        if not judge.model:
            del roles[JUDGE]
    for role in roles.keys() - {JUDGE}:
        own = roles[role]
        # A key goes only to the address that it was given for.
        is_same_place = own.base_url in (None, settings.base_url)
        inherited = {"model", "base_url", "timeout", "retries"}
        # A user that is cut off would count against the agent.
        inherited |= {"max_output_tokens"} if role != USER else set()
        inherited |= {"api_key_env", "api"} if is_same_place else set()
        if own.model in (None, settings.model):
            inherited |= {"temperature", "top_p", "extra_body"}
        given = own.model_dump(exclude_unset=True, exclude_none=True)
        lacking = settings.model_dump(include=inherited - given.keys())
        roles[role] = own.model_copy(update=lacking)
    return settings.model_copy(update={"roles": roles})


def _if_set(variable: str) -> str | None:
    return variable if os.environ.get(variable) else None
