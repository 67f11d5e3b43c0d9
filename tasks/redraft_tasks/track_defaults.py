"""A track's settings: its own defaults, under the user's file, environment and flags."""

from collections.abc import Iterable, Set

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.models.roles import variable_if_set, with_complete_roles, without_judge
from redraft_core.settings.presets import load_preset, merge, shipped
from redraft_core.store.run import MANIFEST
from redraft_tasks.families.harness.catalogue import HARNESSES
from redraft_tasks.families.harness.settings import for_harness
from redraft_tasks.families.research.sets import HLE
from redraft_tasks.families.research.sources import chosen_sources
from redraft_tasks.families.tools.conditions import for_tool_tasks
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import kind_of_track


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
        return with_complete_roles(for_harness(name, settings))
    if kind == "tools":
        settings = for_tool_tasks(settings, is_evaluation)
    if kind != "research":
        return without_judge(settings)
    if settings.replay and (settings.replay / name / MANIFEST).exists():
        settings = settings.model_copy(update={"replay": settings.replay / name})
    wants_code = name == HLE if settings.code_interpreter is None else settings.code_interpreter
    usual_key = variable_if_set("MODEL_API_KEY") if settings.base_url else None
    decided = {
        "profile": "refine-equal" if has_defaults else "default",
        "code_interpreter": wants_code,
        "api_key_env": settings.api_key_env or usual_key,
        **chosen_sources(settings),
    }
    return with_complete_roles(settings.model_copy(update=decided))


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
    return with_complete_roles(for_tool_tasks(settings.model_copy(update=usual), is_evaluation))
