"""Shipped presets and users' files of settings, laid over one another."""

from collections.abc import Mapping, Sequence
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from redraft_core.base.errors import UsageError, suggest
from redraft_core.settings.yaml_files import parse_yaml, read_yaml

Kind = Literal["recipes", "sft", "orpo", "training", "tracks"]
_PACKAGE = Path(str(files("redraft_core")))
CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
)


def shipped(kind: Kind) -> dict[str, Path]:
    if kind == "training":
        return shipped("sft") | shipped("orpo")
    return {path.stem: path for path in sorted((CONFIGS / kind).glob("*.yaml"))}


def load_preset(kind: Kind, name: str, near: Path = Path(), depth: int = 0) -> dict[str, Any]:
    """A shipped preset or a YAML file, laid over what it `extends`."""
    path = shipped(kind).get(name) or near / Path(name).expanduser()
    if not path.is_file():
        raise UsageError(f"'{name}' is neither a file nor a preset. {suggest(name, shipped(kind))}")
    if depth > 10:
        raise UsageError(f"{path} extends itself.")
    return _extended(kind, read_yaml(path), path.parent, depth)


def _extended(kind: Kind, values: dict[str, Any], near: Path, depth: int) -> dict[str, Any]:
    sections: dict[str, Kind] = {"train": "sft", "orpo": "orpo"}
    for key, own in sections.items():
        if kind == "recipes" and isinstance(values.get(key), dict):
            values[key] = _extended(own, values[key], near, depth)
    if not (parent := values.pop("extends", None)):
        return values
    inherited = load_preset(kind, str(parent), near, depth + 1)
    inherited.pop("expected_minutes", None)  # They were measured for the parent's settings.
    return merge(inherited, values)


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def nested(path: Sequence[str], value: Any) -> dict[str, Any]:
    return {path[0]: nested(path[1:], value) if path[1:] else value}


def assignments(pairs: Sequence[str]) -> dict[str, Any]:
    """`--set a.b=1` as nested settings."""
    layers = []
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError("--set takes KEY=VALUE, such as --set eval.rounds=8.")
        layers.append(nested(key.strip().split("."), parse_yaml(value, f"--set {key}")))
    return reduce(merge, layers, {})
