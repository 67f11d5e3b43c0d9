"""The families of tasks. Each is imported when it is first used, since a command needs few."""

from pkgutil import resolve_name

from redraft_tasks.family import Family

_FAMILIES = {
    "competition": "competitions.family:FAMILY",
    "table": "ml.family:FAMILY",
    "problem": "problems.family:FAMILY",
    "tools": "tools.family:FAMILY",
    "scripted": "scripted.family:FAMILY",
    "research": "research.family:FAMILY",
    "harness": "harness.family:FAMILY",
}
"""By the name that `run.json` stores."""


def family_named(name: str) -> Family:
    """One that is not listed, such as a user's own, gets the defaults."""
    return _load(_FAMILIES[name]) if name in _FAMILIES else Family(name)


def _load(place: str) -> Family:
    found: Family = resolve_name(f"redraft_tasks.families.{place}")
    return found
