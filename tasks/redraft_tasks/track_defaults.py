"""A track's settings: its own defaults, under the user's file, environment and flags."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE
from redraft_core.models.roles import with_complete_roles, without_judge
from redraft_core.settings.presets import merge
from redraft_tasks.family import Family, TrackSpec
from redraft_tasks.registry import family_named, spec_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import family_of_track


def over_track_defaults(
    track: str | Family[Any], given: RunSettings, origin: object, is_evaluation: bool = True
) -> RunSettings:
    """`given`, with the defaults of a track, or of a family, for all that it leaves unset."""
    family, spec = (
        (family_of_track(track), spec_named(track)) if isinstance(track, str) else (track, None)
    )
    defaults = merge(family.defaults(family.narrow(given)), spec.defaults if spec else {})
    values = given.model_dump(exclude_unset=True)
    if not family.has_rounds:  # A harness would drop the setting, as one that it does not read.
        family.check_strategy(given)
    values = {key: values[key] for key in values if family.records_unread or family.reads(key)}
    settings = RunSettings.parse(merge(defaults, values), origin)
    settings = _resolved(settings, family, spec, is_evaluation)
    return with_complete_roles(settings) if JUDGE in family.roles else without_judge(settings)


def over_family_defaults(
    family: Family[Any], settings: RunSettings, given: Set[str], is_evaluation: bool
) -> RunSettings:
    """Fills in the family's defaults for a recipe's tasks, except for the keys in `given`."""
    defaults = RunSettings.parse(family.defaults(family.narrow(settings)))
    usual = defaults.model_dump(include=defaults.model_fields_set - given)
    settings = _resolved(settings.model_copy(update=usual), family, None, is_evaluation)
    return with_complete_roles(settings)


def refuse_unfit(
    names: Sequence[str], given: Mapping[str, Any], origin: object, roles: Collection[str] = ()
) -> None:
    """Checks only tracks of one family. In a mix, a setting may be meant for another track."""
    specs = list(filter(None, map(spec_named, names)))
    if len(specs) == len(names) and len({spec.family for spec in specs}) == 1:
        family = family_named(specs[0].family)
        if not family.records_unread:
            family.refuse_unfit(specs, RunSettings.parse(given, origin), roles)


def warn_of_missing_harnesses(tracks: Iterable[str]) -> None:
    """For a command that would not otherwise notice, because it opens no track."""
    for spec in filter(None, map(spec_named, sorted(set(tracks)))):
        try:
            spec.check_installed()
        except UsageError as error:
            notify(f"Warning: {error}")


def _resolved(
    settings: RunSettings, family: Family[Any], spec: TrackSpec | None, is_evaluation: bool
) -> RunSettings:
    family.check_strategy(settings)
    own = family.resolve(family.narrow(settings), spec, is_evaluation)
    return settings.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
