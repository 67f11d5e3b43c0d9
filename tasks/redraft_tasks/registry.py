"""The families and the named tracks. Each is imported on first use, since a command needs few."""

from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from redraft_tasks.family import Family, TrackSpec
from redraft_tasks.selection import TrackSettings

FAMILIES = {
    "custom": "custom.family:FAMILY",
    "repository": "repository.family:FAMILY",
    "research": "research.family:FAMILY",
    "harness": "harness.family:FAMILY",
    "competition": "competitions.family:FAMILY",
    "table": "ml.family:FAMILY",
    "problem": "problems.family:FAMILY",
    "tools": "tools.family:FAMILY",
    "scripted": "scripted.family:FAMILY",
    "speed-log": "imported.family:SPEED_LOGS",
    "trial-log": "imported.family:TRIAL_LOGS",
}
"""By the name that `run.json` stores. A folder belongs to the first one that recognises it."""

TRACKS = {
    "frontier-cs": "problems.frontier:SPEC",
    "mle-lite": "competitions.lite:SPEC",
    "browsecomp": "research.sets:BROWSECOMP_SPEC",
    "hle": "research.sets:HLE_SPEC",
    "gaia": "research.sets:GAIA_SPEC",
    "deepsearchqa": "research.sets:DEEPSEARCHQA_SPEC",
    "bfcl": "harness.benchmarks.bfcl:SPEC",
    "tau2": "harness.benchmarks.tau2:SPEC",
    "vitabench": "harness.benchmarks.vitabench:SPEC",
    "acebench": "harness.benchmarks.acebench:SPEC",
    "toolsandbox": "harness.benchmarks.toolsandbox:SPEC",
    "questions": "research.sets:QUESTIONS_SPEC",
}


def family_named(name: str) -> Family[Any]:
    """An unknown name, as in a run by a later release, gets a family with default rules."""
    family: Family[Any] = _load(FAMILIES[name]) if name in FAMILIES else Family(name, TrackSettings)
    return family


def family_of(folder: Path) -> Family[Any] | None:
    return next((each for each in map(family_named, FAMILIES) if each.recognises(folder)), None)


def spec_named(name: str | Path) -> TrackSpec | None:
    """A Path is always a folder, even if a track has its name."""
    return _load(TRACKS[name]) if isinstance(name, str) and name in TRACKS else None


def all_specs() -> dict[str, TrackSpec]:
    return {name: _load(place) for name, place in TRACKS.items()}


def benchmarks() -> dict[str, TrackSpec]:
    return {name: spec for name, spec in all_specs().items() if spec.is_benchmark}


def tool_benchmarks() -> dict[str, TrackSpec]:
    return {name: spec for name, spec in all_specs().items() if spec.is_tool_benchmark}


@cache
def _load(place: str) -> Any:
    return resolve_name(f"redraft_tasks.families.{place}")
