"""Finds what a checkpoint's name stands for: its weights, its base and how it was trained."""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from redraft_core.checkpoint import ADAPTER_CONFIG, INFO, CheckpointInfo, read_info
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.files import checksum
from redraft_core.model_config import read_object
from redraft_core.protocols import Origin
from redraft_core.settings import Sampling
from redraft_core.weights import fingerprint
from redraft_serving.adapters import check_adapter
from redraft_serving.model import ServedModel, base_of
from redraft_train.base_models import base_label, find_base

_NAME_THE_BASE = "Name the adapter's base with `redraft serve --base-model`."


def served_model(checkpoint: str, name: str | None = None, base: str | None = None) -> ServedModel:
    """`checkpoint` is a model's folder, an adapter's, a hub name or the random model."""
    folder = whole = find_base(checkpoint)
    info, weights = read_info(folder), fingerprint(folder)
    is_as_exported = info is not None and info.weights == weights
    if info and not is_as_exported:  # As after quantising it.
        say(f"Note: the weights in {folder} have changed since its {INFO} was written.")
    if (named := base_of(folder)) is not None:
        whole = _base(folder, base := base or named, info)
        check_adapter(folder, whole)
        scale = read_object(folder / ADAPTER_CONFIG).get("lora_alpha")
        weights = checksum([weights, scale, fingerprint(whole)])
    elif base:
        raise UsageError(f"{checkpoint} is a whole model, and --base-model is for an adapter.")
    model = ServedModel(
        whole,
        name or default_name(checkpoint),
        Origin(weights, base_label(base or checkpoint)),
        {},
        Sampling(),
        adapter=None if named is None else folder,
    )
    if not (info := info or read_info(whole)):  # An adapter from elsewhere inherits its base's.
        return model
    changed = structs.replace(info.origin, weights=checksum([info.origin.weights, weights]))
    return replace(
        model,
        origin=info.origin if is_as_exported else changed,
        template_kwargs=info.template_kwargs,
        sampling=Sampling.parse(info.sampling, folder),
    )


def default_name(checkpoint: str) -> str:
    return Path(checkpoint).expanduser().resolve().name


def _base(adapter: Path, name: str, info: CheckpointInfo | None) -> Path:
    if not name:
        raise UsageError(f"{adapter / ADAPTER_CONFIG} names no base model. {_NAME_THE_BASE}")
    try:
        folder = find_base(name)
    except UsageError as error:
        raise UsageError(f"{error} {_NAME_THE_BASE}") from None
    if base_of(folder) is not None:
        raise UsageError(f"{name} is itself an adapter. {_NAME_THE_BASE}")
    if info and fingerprint(folder) != info.base_weights:
        raise UsageError(f"{name} holds other weights than {adapter} learned on. {_NAME_THE_BASE}")
    return folder
