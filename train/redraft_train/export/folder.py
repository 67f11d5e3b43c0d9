"""Writes an export so that no kill leaves one that looks whole, and nothing else is overwritten."""

import math
import shutil
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, structs, to_builtins

from redraft_core.base.console import notify, progress
from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import (
    FORMAT,
    claim,
    differences,
    read_json,
    refuse_changes,
    write_json,
    write_whole,
)
from redraft_core.store.checkpoint import (
    ADAPTER_CONFIG,
    INFO,
    QUANTIZATION_LOSS,
    CheckpointInfo,
    read_info,
)
from redraft_core.store.weights import INDEX, fingerprint
from redraft_train.export import configs
from redraft_train.export.sample import NoRows, draw_sample
from redraft_train.export.source import CARD, LOG, Source, find_source

if TYPE_CHECKING:
    from redraft_train.export.tensors import AdapterWeights, ModelWeights

_UNFINISHED = "unfinished-export.json"
_SCRATCH = ".export-scratch"
Scheme = Literal["fp8", "w4a16"]


class _Unfinished(Struct, kw_only=True):
    format: int = FORMAT
    identity: dict[str, Any]
    written: dict[str, tuple[float, float]] = {}
    """The weight files that are whole, with their `Update`."""


def export_step(
    training: Path, step: int, destination: Path, adapter: bool = False, base: str | None = None
) -> CheckpointInfo:
    """`destination` may be the training's own folder, if the caller holds its lock."""
    in_place = destination.resolve() == training.resolve()
    return export_source(find_source(training, step, base), destination, adapter, in_place)


def export_source(
    source: Source, destination: Path, adapter: bool = False, in_place: bool = False
) -> CheckpointInfo:
    """Write the whole model, or with `adapter` its LoRA factors alone."""
    check_export(source, adapter)
    require_extra("train", "Exports", "torch", "safetensors")
    identity = _identity(source.info, adapter)
    with nullcontext() if in_place else claim(destination):
        if info := read_info(destination):
            held = _identity(info, (destination / ADAPTER_CONFIG).exists())
            refuse_changes(destination, differences(held, identity))
        else:
            unfinished = _resume(destination, identity)
            if not (unfinished or in_place) and any(destination.glob("[!.]*")):
                raise UsageError(f"{destination} holds other files. Use another --save-path.")
            info = _write(source, destination, adapter, unfinished)
        (destination / _UNFINISHED).unlink(missing_ok=True)
        return info


def export_quantized(
    source: Source,
    destination: Path,
    scheme: Scheme,
    dataset: Path | None = None,
    tokens: int | None = None,
) -> tuple[CheckpointInfo, NoRows | None]:
    """Also gives the reason, if nothing was measured. The export is whole before it is measured."""
    require_extra("train", "Quantised exports", "torch", "transformers", "compressed_tensors")
    from redraft_train.export import loss  # Imports torch.

    training = source.info.training | {"quantization": scheme}
    source = replace(source, info=structs.replace(source.info, training=training))
    if tokens == 0:
        return export_source(source, destination), NoRows(
            "--measure-tokens is 0.", remedy="without that flag"
        )
    source.find_layout()
    try:
        sample = draw_sample(source, dataset, tokens or loss.default_tokens())
    except NoRows as reason:
        reason.warn_or_raise(dataset)
        return export_source(source, destination), reason
    loss.require_memory(source, sample)
    info = export_source(source, destination)
    if info.training.get(QUANTIZATION_LOSS, {}).get("sample") != sample.checksum:
        with claim(destination):
            lost = {QUANTIZATION_LOSS: loss.measure_loss(source, destination, sample)}
            info = structs.replace(info, training=info.training | lost)
            write_whole(destination / CARD, configs.model_card(info, source.hub_name, False))
            write_json(destination / INFO, info)
    return info, None


def check_export(source: Source, adapter: bool) -> None:
    if adapter and not source.lora:
        raise UsageError("This training changed all weights, and has no adapter. Drop --adapter.")


def _identity(info: CheckpointInfo, adapter: bool) -> dict[str, Any]:
    """What makes two exports the same."""
    results = "update_kept", QUANTIZATION_LOSS
    training = {key: value for key, value in info.training.items() if key not in results}
    return dict(to_builtins({"adapter": adapter, "base_weights": info.base_weights, **training}))


def _resume(destination: Path, identity: dict[str, Any]) -> _Unfinished | None:
    if not (destination / _UNFINISHED).exists():
        return None
    unfinished = read_json(destination / _UNFINISHED, _Unfinished)
    began = unfinished.identity
    if began == identity:
        return unfinished
    if any(began.get(key) != identity.get(key) for key in ("job", "adapter", "quantization")):
        refuse_changes(destination, differences(began, identity))
    # The training has moved on, so the same command now means a newer step.
    notify(f"Replacing the unfinished export of step {began.get('steps')}.")
    return _Unfinished(identity=identity)


def _write(
    source: Source, destination: Path, adapter: bool, unfinished: _Unfinished | None
) -> CheckpointInfo:
    base, info = source.find_layout(), source.info
    files = configs.copied_files(base) | configs.generation_config(base, info.sampling)
    files[LOG] = source.log.encode()
    from redraft_train.export.tensors import AdapterWeights, ModelWeights  # Imports torch.

    weights: AdapterWeights | ModelWeights
    if adapter and source.lora:
        weights = AdapterWeights(source, base, source.lora)
        config_name = ADAPTER_CONFIG
        config = configs.adapter_config(source.hub_name or str(base), source.lora, weights.modules)
    else:
        config_name, config = "config.json", configs.model_config(base, info.training["dtype"])
        if scheme := info.training.get("quantization"):
            from redraft_train.export.quantization import QuantizedWeights

            weights = QuantizedWeights(source, base, scheme)
            config = configs.with_quantization(config, weights.config)
        else:
            weights = ModelWeights(source, base)
        files |= configs.index(base, sum(weights.sizes.values()))
    if not unfinished:
        ours = [*files, *weights.sizes, CARD, config_name]
        if taken := [name for name in ours if (destination / name).exists()]:
            raise UsageError(
                f"The export would overwrite files. Move {', '.join(taken)} out of {destination}, "
                "or use another --save-path."
            )
        unfinished = _Unfinished(identity=_identity(info, adapter))
    (destination / config_name).unlink(missing_ok=True)
    _write_weights(weights, destination, unfinished, sum(map(len, files.values())))
    if INDEX in files and "quantization" in info.training:  # Its tensors have other names.
        files[INDEX] = configs.index_of(destination)
    for name, content in files.items():
        write_whole(destination / name, content)
    merged = _update_kept(unfinished) if source.lora and not adapter else {}
    info = structs.replace(info, weights=fingerprint(destination), training=info.training | merged)
    write_whole(destination / CARD, configs.model_card(info, source.hub_name, adapter))
    write_whole(destination / config_name, config)
    write_json(destination / INFO, info)
    return info


def _write_weights(
    weights: "AdapterWeights | ModelWeights",
    destination: Path,
    unfinished: _Unfinished,
    other_bytes: int,
) -> None:
    scratch = destination / _SCRATCH  # safetensors names its own temporary files at random.
    with suppress(FileNotFoundError):
        shutil.rmtree(scratch)
    done = {name for name in unfinished.written if (destination / name).exists()}
    left = [name for name in weights.sizes if name not in done]
    for name in left:
        (destination / name).unlink(missing_ok=True)
    _require_disk_space(destination, other_bytes + sum(weights.sizes[name] for name in left))
    write_json(destination / _UNFINISHED, unfinished)
    scratch.mkdir()
    with progress("weight files", len(weights.sizes), len(done)) as advance:
        for name in left:
            unfinished.written[name] = weights.write(name, scratch / name)
            # safetensors leaves it to its owner alone, whatever the umask.
            shutil.copymode(destination / _UNFINISHED, scratch / name)
            (scratch / name).replace(destination / name)
            write_json(destination / _UNFINISHED, unfinished)
            advance()
    scratch.rmdir()


def _require_disk_space(destination: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(destination).free):
        raise UsageError(
            f"The export needs {needed / 2**30:.3g} GiB in {destination}, which has "
            f"{free / 2**30:.3g} GiB free. Make room, or use another --save-path."
        )


def _update_kept(unfinished: _Unfinished) -> dict[str, float]:
    """The merged weights' change along the LoRA update, as a share of that update."""
    kept, intended = map(math.fsum, zip(*unfinished.written.values(), strict=True))
    if not intended:
        notify("Warning: the adapter is all zeros, so the merged model equals its base.")
        return {}
    return {"update_kept": round(kept / intended, 3)}
