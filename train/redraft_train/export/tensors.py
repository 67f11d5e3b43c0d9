"""The weight files of an export, made one at a time and without building the model."""

import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from redraft_core.base.console import notify
from redraft_core.store.model_config import read_object
from redraft_core.store.weights import stored_tensors
from redraft_train.export import names
from redraft_train.export.source import Lora, Source
from redraft_train.export.trained import open_trained, read_tensor

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_NARROW_FLOATS = ("BF16", "F16")


class Update(NamedTuple):
    """Sums over merged weights, whose ratio is the share of the LoRA update that is kept."""

    kept: float = 0
    """Of the stored change times the intended one."""
    intended: float = 0
    """Of the intended change, squared."""


class ModelWeights:
    """The base's files, with the trained tensors put in or the LoRA deltas added."""

    def __init__(self, source: Source, base: Path) -> None:
        self._base, self._stored, self._trained = base, stored_tensors(base), open_trained(source)
        shapes = {name: tuple(tensor.shape) for name, tensor in self._trained.items()}
        lora = source.lora
        self._replaced = {} if lora else names.match_weights(base, shapes)
        self._adapted = names.match_lora(base, shapes, lora.rank) if lora else {}
        self._scale = lora.alpha / lora.rank if lora else 0
        self._widened = {
            name
            for name, tensor in self._stored.items()
            if source.info.training["dtype"] == "float32"
            and tensor.dtype in _NARROW_FLOATS
            and not names.is_carried_over(name)
        }
        self.sizes = dict.fromkeys((tensor.file.name for tensor in self._stored.values()), 0)
        """Bytes, by file name."""
        for name, tensor in self._stored.items():
            self.sizes[tensor.file.name] += tensor.size * (2 if name in self._widened else 1)

    def write(self, file: str, path: Path) -> Update:
        tensors, kept, intended = {}, 0.0, 0.0
        for name, tensor, update in self._made(file):
            if not _is_finite(tensor):
                everything = (made for other in self.sizes for made in self._made(other))
                _refuse_not_finite({name: _is_finite(tensor) for name, tensor, _ in everything})
            tensors[name] = tensor
            kept, intended = kept + update.kept, intended + update.intended
        _save(tensors, path)
        return Update(kept, intended)

    def _made(self, file: str) -> Iterator[tuple[str, torch.Tensor, Update]]:
        for name, original in load_file(self._base / file).items():
            dtype = torch.float32 if name in self._widened else original.dtype
            if name in self._adapted:
                yield name, *self._merged(name, original, dtype)
            elif name in self._replaced:
                # A copy, since safetensors refuses tied tensors and views of ZeRO's flat buffers.
                trained = read_tensor(self._trained[self._replaced[name]])
                yield name, trained.to(dtype, copy=True), Update()
            else:
                yield name, original.to(dtype), Update()

    def _merged(
        self, name: str, original: torch.Tensor, dtype: torch.dtype
    ) -> tuple[torch.Tensor, Update]:
        a, b = (read_tensor(self._trained[factor]).float() for factor in self._adapted[name])
        delta = (b @ a).mul_(self._scale)
        merged = _round(delta + original, dtype, seed=zlib.crc32(name.encode()))
        kept = (merged.float() - original).mul_(delta).sum()
        return merged, Update(float(kept), float(delta.square_().sum()))


class AdapterWeights:
    """The LoRA factors, named after the modules of the architecture that is served."""

    def __init__(self, source: Source, base: Path, lora: Lora) -> None:
        trained = open_trained(source)
        shapes = {name: tuple(tensor.shape) for name, tensor in trained.items()}
        # A text-only model may be stored under the names of the multimodal one it came from.
        is_multimodal = "text_config" in read_object(base / "config.json")
        self.modules, self._factors = [], {}
        for weight, pair in sorted(names.match_lora(base, shapes, lora.rank).items()):
            module = (weight if is_multimodal else names.text_name(weight)).removesuffix(".weight")
            self.modules.append(module)
            for side, factor in zip("AB", pair, strict=True):
                self._factors[f"{names.PEFT_PREFIX}{module}.lora_{side}.weight"] = trained[factor]
        self.sizes = {ADAPTER_WEIGHTS: 4 * sum(map(math.prod, shapes.values()))}

    def write(self, file: str, path: Path) -> Update:
        tensors = {name: read_tensor(factor).clone() for name, factor in self._factors.items()}
        _refuse_not_finite({name: _is_finite(tensor) for name, tensor in tensors.items()})
        if not any(tensor.any() for name, tensor in tensors.items() if ".lora_B." in name):
            notify("Warning: the adapter is all zeros, so it does not change its base.")
        _save(tensors, path)
        return Update()


def _save(tensors: dict[str, torch.Tensor], path: Path) -> None:
    try:
        save_file(tensors, path, {"format": "pt"})
    except SafetensorError as error:  # As it reports a full disk.
        raise OSError(str(error)) from None


def _round(exact: torch.Tensor, dtype: torch.dtype, seed: int) -> torch.Tensor:
    """To half precision, up or down at random, so that each weight is right on average.

    Much of a LoRA update is below half of bfloat16's step, and the nearest value is the base's.
    """
    # The part of float32's significand that each type lacks.
    dropped = {torch.bfloat16: 2**16, torch.float16: 2**13}.get(dtype)
    if not (dropped and _is_finite(exact)):
        return exact.to(dtype)
    generator = torch.Generator().manual_seed(seed)
    bits = torch.randint(dropped, exact.shape, dtype=torch.int32, generator=generator)
    return bits.add_(exact.view(torch.int32)).bitwise_and_(-dropped).view(torch.float32).to(dtype)


def _is_finite(tensor: torch.Tensor) -> bool:
    return not tensor.numel() or all(map(math.isfinite, tensor.aminmax()))


def _refuse_not_finite(is_finite: dict[str, bool]) -> None:
    names.refuse([f"{name} holds NaN or infinity" for name, ok in is_finite.items() if not ok])
