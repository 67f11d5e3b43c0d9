"""The defaults that a track or a command lays over those of the settings' classes."""

from collections.abc import Mapping
from typing import Any

from redraft_core.settings.presets import load_preset, shipped
from redraft_tasks.registry import FAMILIES, all_specs
from redraft_tasks.settings import RunSettings

BY_TRACK = "by track"


def as_typed(value: object) -> str:
    """Empty for a value that is unset, empty or off."""
    if isinstance(value, tuple | list):
        return ",".join(map(as_typed, value))
    if isinstance(value, bool):
        return "true" if value else ""
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else str(value)


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def track_defaults() -> dict[str, dict[str, Any]]:
    """By the name of a family, or of a track that adds some to its family's."""
    families = {name: load_preset("tracks", name) for name in shipped("tracks") if name in FAMILIES}
    tracks = {name: dict(spec.defaults) for name, spec in all_specs().items() if spec.defaults}
    return families | tracks


def run_defaults(command: str) -> dict[str, str]:
    """By flag, where the command's runs start from other values than the usual ones."""
    match command:
        case "eval" | "synth rollouts":
            varying = (flag for own in track_defaults().values() for flag in _unusual(own))
            # The profile `auto` is what chooses the research tracks' defaults.
            return {flag: BY_TRACK for flag in varying if flag != "--profile"}
        case "solve":
            return {
                flag_of(key): f"{value} for a folder, {_usual(key)} for a table"
                for key, value in load_preset("tracks", "repository").items()
            }
        case "ask":
            return _unusual(load_preset("tracks", "ask"))
        case "synth skills" | "synth resft" | "synth experience":
            return _unusual(load_preset("tracks", "tools"))
    return {}


def _usual(key: str) -> str:
    return as_typed(RunSettings.model_fields[key].default)


def _unusual(preset: Mapping[str, Any]) -> dict[str, str]:
    typed = {key: as_typed(value) for key, value in preset.items()}
    return {flag_of(key): value for key, value in typed.items() if value != _usual(key)}
