"""What is served."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redraft_core.protocols import Origin
from redraft_core.settings import Sampling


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
