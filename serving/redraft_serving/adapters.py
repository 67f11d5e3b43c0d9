"""Checks a LoRA adapter against its base: vLLM takes one that matches nothing, and ignores it."""

import re
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.store.checkpoint import ADAPTER_CONFIG
from redraft_core.store.model_config import read_object
from redraft_core.store.weights import stored_tensors
from redraft_serving.model import is_quantised, is_served

_KEY = re.compile(r"(?:base_model\.model\.)?(.+\.layers\..+)\.lora_([AB])\.weight")
_VARIANTS = "rank_pattern", "alpha_pattern", "fan_in_fan_out"
_WRAPPED = "model.language_model."


def largest_rank(adapter: Path) -> int:
    return max(min(tensor.shape, default=0) for tensor in stored_tensors(adapter).values())


def check_adapter(adapter: Path, base: Path) -> None:
    config = read_object(base / "config.json")

    def as_served(module: str) -> str:
        # A text-only model answers to either prefix. One with a vision tower has only its own.
        return module if "text_config" in config else module.replace(_WRAPPED, "model.")

    weights = {as_served(name): t for name, t in stored_tensors(base).items() if is_served(name)}
    modules = {name.rpartition(".")[0] for name in weights}
    if not (keys := stored_tensors(adapter)):
        raise UsageError(f"{adapter} holds no tensors. Export it again.")
    for key, tensor in keys.items():
        if not (match := _KEY.fullmatch(key)):
            raise UsageError(
                f"{adapter} holds {key}, but only plain LoRA on the layers can be served as an "
                "adapter. Serve the merged model."
            )
        module, side = as_served(match[1]), match[2] == "A"
        if module not in modules:
            raise UsageError(
                f"{adapter} adapts {match[1]}, which the served language model does not have, so "
                "it would be ignored. Check the base, or serve the merged model. "
                "`redraft train export` names an adapter's tensors as its base does."
            )
        weight = None if is_quantised(config) else weights.get(f"{module}.weight")
        fits = len(tensor.shape) == 2 and all(tensor.shape)
        if not fits or (weight and tensor.shape[side] != weight.shape[-1 if side else 0]):
            raise UsageError(
                f"{adapter}: the shape {tensor.shape} of {key} does not fit the base. "
                "It belongs to another model, or was saved from shards that were not gathered."
            )
    _check_scale(adapter, {t.shape[0 if ".lora_A." in key else 1] for key, t in keys.items()})


def _check_scale(adapter: Path, ranks: set[int]) -> None:
    """The config gives one scale, alpha over r, for all layers."""
    config = read_object(path := adapter / ADAPTER_CONFIG)
    if variants := [key for key in _VARIANTS if config.get(key)]:
        raise UsageError(
            f"{path} sets {', '.join(variants)}, but only plain LoRA can be served as an adapter. "
            "Serve the merged model."
        )
    if [config.get("r")] != list(ranks) or type(config.get("lora_alpha")) not in (int, float):
        raise UsageError(
            f"{path} needs a lora_alpha, and as r the tensors' rank, which is "
            f"{' or '.join(map(str, sorted(ranks)))}. Export the adapter again."
        )
