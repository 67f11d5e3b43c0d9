"""What a folder's safetensors files hold, read from their headers alone."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from redraft_core.base.errors import UsageError
from redraft_core.store.model_config import read_object

INDEX = "model.safetensors.index.json"
_UNSHARDED = "model.safetensors"
_FILE_NAME = re.compile(r"[\w.+ -]{1,200}\.safetensors", re.ASCII)
_LONGEST_HEADER = 100 * 2**20  # The format's own limit.
_SAMPLED_BYTES = 4096


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    size: int
    """In bytes."""


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    files = sorted([folder / name for name in _listed(folder)] or folder.glob("*.safetensors"))
    if not files:
        raise UsageError(f"{folder} holds no weights in safetensors files.")
    return {name: tensor for file in files for name, tensor in _read_header(file).items()}


def _listed(folder: Path) -> set[str]:
    """Refuses an index by which a loader would read other files than are fingerprinted."""
    index = folder / INDEX
    try:
        listed = msgspec.convert(read_object(index).get("weight_map", {}), dict[str, str])
    except msgspec.ValidationError as error:
        raise UsageError(f"{index} is damaged: {error}.") from None
    for name in (names := set(listed.values())):
        if not _FILE_NAME.fullmatch(name):
            raise UsageError(f"{index} names {name[:200]!r}, which is no weight file beside it.")
    if names and _UNSHARDED not in names and (folder / _UNSHARDED).exists():
        raise UsageError(
            f"{folder} holds both {_UNSHARDED} and an index of other files, and loaders differ in "
            "which they take. Remove the one that is stale."
        )
    return names


def fingerprint(folder: Path) -> str:
    """Tells weights apart in a second, by each tensor's name, shape, first and last bytes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(stored_tensors(folder).items()):
        digest.update(repr((name, tensor.dtype, tensor.shape)).encode())
        sampled = min(tensor.size, _SAMPLED_BYTES)
        with tensor.file.open("rb") as file:
            for offset in (0, tensor.size - sampled):
                file.seek(tensor.start + offset)
                digest.update(file.read(sampled))
    return digest.hexdigest()[:16]


def _read_header(path: Path) -> dict[str, StoredTensor]:
    damaged = UsageError(f"{path} is missing, damaged or cut short. Copy or download it again.")
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = msgspec.json.decode(file.read(min(length, _LONGEST_HEADER)), type=dict)
        header.pop("__metadata__", None)
        entries = msgspec.convert(header, dict[str, _Entry])
    except (FileNotFoundError, IsADirectoryError, ValueError, msgspec.DecodeError, RecursionError):
        raise damaged from None
    tensors = {}
    for name, entry in entries.items():
        start, end = (8 + length + offset for offset in entry.data_offsets)
        if not 8 + length <= start <= end <= path.stat().st_size:
            raise damaged
        tensors[name] = StoredTensor(path, entry.dtype, entry.shape, start, end - start)
    return tensors
