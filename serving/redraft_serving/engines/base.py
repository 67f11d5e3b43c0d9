"""What Redraft needs to know of a program that serves models."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from redraft_core.base.errors import UsageError
from redraft_core.models.http import read_key
from redraft_core.models.origin import Origin
from redraft_serving import FACTS_VARIABLE, KEY_VARIABLE
from redraft_serving.layout import Layout
from redraft_serving.model import ServedModel
from redraft_serving.probes import Prober
from redraft_serving.settings import ServeSettings

_VLLM_ONLY = ("tensor_parallel", "data_parallel", "quantization", "tool_parser", "reasoning_parser")


class Command(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    folder: Path | None = None
    """The working folder."""


@dataclass(frozen=True)
class Launch:
    """One start of a server."""

    model: ServedModel
    settings: ServeSettings
    layout: Layout
    origin: Origin
    port: int
    scratch: Path

    def environment(self) -> dict[str, str]:
        """The variables that every engine gets."""
        model, adapter = self.model, self.model.adapter
        facts = {
            "name": model.name,
            "origin": self.origin,
            "folder": str(model.folder.absolute()),
            "adapter": adapter and str(adapter.absolute()),
            "template_kwargs": dict(model.template_kwargs),
        }
        environment = os.environ | {
            FACTS_VARIABLE: msgspec.json.encode(facts).decode(),
            KEY_VARIABLE: read_key(self.settings.server_key_env),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONUNBUFFERED": "1",
        }
        if self.settings.server_gpu_ids:
            environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.number for gpu in self.layout.gpus)
        return environment


class Engine(ABC):
    """It keeps no state. `planning.ENGINES` has one of each."""

    prober: type[Prober]
    stops_gently = False
    """It gets SIGTERM and time to clean up before it is killed."""

    def plan(self, layout: Layout, config: dict[str, Any], settings: ServeSettings) -> Layout:
        """Complete `layout`, or refuse settings that do not apply."""
        for name in (*_VLLM_ONLY, "vllm_args"):
            if getattr(settings, name) not in (None, "", 1):
                why = "" if settings.engine else ", as nvidia-smi finds no GPU"
                raise UsageError(
                    f"--{name.replace('_', '-')} is for vLLM, but the engine is "
                    f"{layout.engine}{why}. Use --engine vllm."
                )
        return layout

    @abstractmethod
    def require_installed(self, settings: ServeSettings) -> None: ...

    @abstractmethod
    def recorded(
        self, model: ServedModel, settings: ServeSettings, layout: Layout
    ) -> dict[str, Any]:
        """The fields of a run's `Serving` that depend on the engine."""

    @abstractmethod
    def command(self, launch: Launch) -> Command:
        """Also prepares the files that the command needs."""

    def describe(self, layout: Layout) -> list[str]:
        """How it spreads the model over GPUs, if it does."""
        return []

    def busy_gpus(self, layout: Layout) -> int:
        """For how many GPUs it needs cores to itself."""
        return 0

    def fills_gpus(self, settings: ServeSettings) -> bool:
        """Whether no other server fits beside it."""
        return False

    def check_extra_body(self, fields: Collection[str]) -> None:
        """Refuse the fields of a request that it would not obey."""
        return

    def context_limit(self, layout: Layout, settings: ServeSettings) -> float:
        """The tokens that a request is sure to get, as far as is known without the weights."""
        return layout.context_length or math.inf
