"""Finds what a checkpoint's name stands for: its weights, its base and how it was trained."""

import glob
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import cache_folder, checksum, checksum_files, write_whole
from redraft_core.base.processes import in_child
from redraft_core.models.origin import Origin
from redraft_core.models.settings import Sampling
from redraft_core.store.checkpoint import ADAPTER_CONFIG, INFO, CheckpointInfo, read_info
from redraft_core.store.model_config import read_object, text_config
from redraft_core.store.weights import fingerprint
from redraft_serving.adapters import check_adapter
from redraft_serving.model import ServedModel, base_of, default_name, is_gguf, setup_checksums
from redraft_train.base_models import base_label, find_base
from redraft_train.export.names import missing_weights
from redraft_train.plan.architecture import empty_model

_NAME_THE_BASE = "Name the adapter's base with `redraft serve --base-model`."
_STORED_AS_LOADED = "qwen3_5_text", "qwen3", "qwen2", "llama", "smollm3"


def served_model(checkpoint: str, name: str | None = None, base: str | None = None) -> ServedModel:
    """`checkpoint` is a folder, an adapter's, a GGUF file, a hub name or the random model."""
    if is_gguf(checkpoint) and not base:
        return _gguf_model(Path(checkpoint).expanduser(), name or default_name(checkpoint))
    folder = whole = find_base(checkpoint)
    info, weights = read_info(folder), fingerprint(folder)
    is_as_exported = info is not None and info.weights == weights
    if info and not is_as_exported:  # As after quantising it.
        notify(f"Note: the weights in {folder} have changed since its {INFO} was written.")
    if (named := base_of(folder)) is not None:
        base = base or named
        whole = _base(folder, base, info)
        check_adapter(folder, whole)
        config = read_object(folder / ADAPTER_CONFIG)
        scale = config.get("lora_alpha"), bool(config.get("use_rslora"))
        weights = checksum([weights, scale, fingerprint(whole)])
    elif base:
        raise UsageError(
            f"{checkpoint} is a whole model, and --base-model is for an adapter. Leave it out."
        )
    if not (is_as_exported and folder == whole):  # An export has been checked.
        _check_is_whole(whole)
    setup = setup_checksums(whole, folder)
    model = ServedModel(
        whole,
        name or default_name(checkpoint),
        Origin(checksum([weights, setup]), base_label(base or checkpoint)),
        {},
        Sampling(),
        adapter=None if named is None else folder,
    )
    if not (info := info or read_info(whole)):  # An adapter from elsewhere inherits its base's.
        return model
    identity = checksum([info.origin.weights, model.origin.weights])
    return replace(
        model,
        origin=structs.replace(info.origin, weights=identity),
        template_kwargs=info.template_kwargs,
        sampling=Sampling.parse(info.sampling, folder),
    )


def _gguf_model(file: Path, name: str) -> ServedModel:
    try:
        with file.open("rb") as opened:
            if opened.read(4) != b"GGUF":
                raise UsageError(f"{file} is no GGUF file. Download or convert it again.")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    stem, count = re.subn(r"-\d{5}-of-(\d{5})$", "", file.stem)  # llama.cpp reads all its parts.
    parts = sorted(file.parent.glob(f"{glob.escape(stem)}-*-of-*.gguf")) if count else [file]
    return ServedModel(file.absolute(), name, Origin(checksum_files(parts)), {}, Sampling())


def _check_is_whole(folder: Path) -> None:
    """Servers fill a missing tensor with random numbers, and answer as if nothing were wrong."""
    config = read_object(folder / "config.json")
    is_known = text_config(config).get("model_type") in _STORED_AS_LOADED
    if not is_known or not find_spec("transformers"):
        return
    names = cache_folder() / f"tensor-names-{checksum(config)}.txt"
    if not names.exists():  # In a child, or this process would hold PyTorch for days.
        listed = in_child("check of the weights", partial(_tensor_names, config))
        write_whole(names, listed.encode())
    if missing := missing_weights(folder, names.read_text().split()):
        raise UsageError(
            f"{folder} lacks {counted(len(missing), 'tensor')} that its config.json calls for, "
            f"such as {', '.join(missing[:3])}. Export, copy or download it again."
        )


def _tensor_names(config: dict[str, Any]) -> str:
    return "\n".join(empty_model(config).state_dict())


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


def served_alike(
    base: ServedModel, template_kwargs: Mapping[str, Any], sampling: Sampling
) -> ServedModel:
    """An untuned model under a tuned one's settings, which are then part of what was measured."""
    facts = [base.origin.weights, dict(template_kwargs), sampling.model_dump(exclude_none=True)]
    origin = structs.replace(base.origin, weights=checksum(facts))
    return replace(base, origin=origin, template_kwargs=template_kwargs, sampling=sampling)


def address_of(checkpoint: str) -> str:
    path = Path(checkpoint).expanduser()
    return str(path.resolve()) if path.exists() else checkpoint
