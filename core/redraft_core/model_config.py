"""A model's `config.json`, found without its weights."""

import json
from pathlib import Path
from typing import Any

from redraft_core.checkpoint import locate_model
from redraft_core.errors import UsageError
from redraft_core.files import read_text

_SHIPPED = Path(__file__).with_name("architectures")
"""The sizes of the presets' models, so that they can be planned for without a network."""


def read_object(path: Path) -> dict[str, Any]:
    """One of a model's JSON files. Empty if it has none of that name."""
    try:
        return dict(json.loads(read_text(path))) if path.exists() else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None


def known_config(name: str) -> dict[str, Any] | None:
    """That of a folder or of a preset's model. Nothing is contacted."""
    if Path(name).expanduser().is_dir():
        return read_object(locate_model(name) / "config.json")
    shipped = {path.stem.replace("--", "/"): path for path in _SHIPPED.glob("*.json")}
    return read_object(shipped[name]) if name in shipped else None


def find_config(name: str) -> dict[str, Any]:
    return known_config(name) or read_object(locate_model(name, weights=False) / "config.json")


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The language model's part, which is all of it where there is no vision tower."""
    return dict(config.get("text_config") or config)


def layer_types(config: dict[str, Any]) -> list[str]:
    text = text_config(config)
    every = text.get("full_attention_interval", 1)
    layers = range(1, text.get("num_hidden_layers", 0) + 1)
    implied = ["linear_attention" if layer % every else "full_attention" for layer in layers]
    return list(text.get("layer_types") or implied)
