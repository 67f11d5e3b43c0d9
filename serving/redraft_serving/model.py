"""What is served."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redraft_core.checkpoint import ADAPTER_CONFIG, read_info
from redraft_core.model_config import find_config, known_config, read_object
from redraft_core.protocols import Origin
from redraft_core.settings import Sampling
from redraft_core.weights import StoredTensor, stored_tensors


@dataclass(frozen=True)
class ServedModel:
    folder: Path
    """The whole model, which under an adapter is its base."""
    name: str
    origin: Origin
    template_kwargs: Mapping[str, Any]
    sampling: Sampling
    """For requests that set none."""
    sampling_is_fixed: bool = False
    """No request will ask for other sampling, so the server can skip two sorts a token."""
    adapter: Path | None = None

    @property
    def is_tuned(self) -> bool:
        """By Redraft."""
        return read_info(self.adapter or self.folder) is not None


def base_of(folder: Path) -> str | None:
    """None unless `folder` holds an adapter. Empty if that names no base."""
    if (folder / "config.json").exists() or not (folder / ADAPTER_CONFIG).exists():
        return None
    named = str(read_object(folder / ADAPTER_CONFIG).get("base_model_name_or_path") or "")
    info = read_info(folder)
    return info.base_model if info and not (named and Path(named).is_dir()) else named


def tensors_at_hand(folder: Path) -> dict[str, StoredTensor]:
    return stored_tensors(folder) if any(folder.glob("*.safetensors")) else {}


def architecture(
    checkpoint: str, offline: bool = False
) -> tuple[dict[str, Any], dict[str, StoredTensor]]:
    """The whole model's config and tensors, as far as they are known without fetching weights."""
    name = base_of(Path(checkpoint).expanduser()) or checkpoint
    if (folder := Path(name).expanduser()).is_dir():
        return known_config(name) or {}, tensors_at_hand(folder)
    return (known_config(name) or {} if offline or "/" not in name else find_config(name)), {}
