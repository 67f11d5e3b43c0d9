"""A model's `config.json`, found without its weights."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from redraft_core.base.errors import UsageError
from redraft_core.base.files import read_text
from redraft_core.store.checkpoint import locate_model

_SHIPPED = Path(__file__).with_name("architectures")
"""The sizes of the presets' models, so that they can be planned for without a network."""
_Size = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]


class _Sizes(msgspec.Struct):
    """What Redraft computes with, where a config states it."""

    num_hidden_layers: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0
    full_attention_interval: _Size = 1
    layer_types: list[str] | None = None
    max_position_embeddings: _Size | None = None
    num_attention_heads: _Size | None = None
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    linear_num_key_heads: _Size | None = None
    linear_num_value_heads: _Size | None = None
    linear_conv_kernel_dim: _Size | None = None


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
    text = config.get("text_config") or config
    try:
        msgspec.convert(text, _Sizes)
    except msgspec.ValidationError as error:
        raise UsageError(f"The model's config.json is damaged: {error}.") from None
    return dict(text)


def layer_types(config: dict[str, Any]) -> list[str]:
    text = text_config(config)
    every = text.get("full_attention_interval", 1)
    layers = range(1, text.get("num_hidden_layers", 0) + 1)
    implied = ["linear_attention" if layer % every else "full_attention" for layer in layers]
    return list(text.get("layer_types") or implied)
