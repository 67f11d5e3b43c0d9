"""The GPUs that a server may use, found without importing torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from redraft_core.base.errors import UsageError
from redraft_core.base.nvidia import query_gpus


@dataclass(frozen=True)
class Gpu:
    number: str
    gib: float | None
    """Unknown for a MIG slice, and where the GPU shares the host's memory."""


def usable_gpus(chosen: Sequence[int] = ()) -> list[Gpu]:
    found = _installed()
    if chosen:
        if missing := [number for number in chosen if str(number) not in found]:
            raise UsageError(f"nvidia-smi finds no GPU {missing[0]}. Check --server-gpu-ids.")
        return [found[str(number)] for number in chosen]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(dict.fromkeys(found.values()))
    gpus = []
    for name in map(str.strip, visible.split(",")):
        by_uuid = (gpu for uuid, gpu in found.items() if name[:4] == "GPU-" and name in uuid)
        gpu = Gpu(name, None) if name.startswith("MIG-") else found.get(name) or next(by_uuid, None)
        if gpu is None:  # CUDA too stops at the first entry that names nothing.
            break
        gpus.append(gpu)
    return list(dict.fromkeys(gpus))


def _installed() -> dict[str, Gpu]:
    """By number, and by UUID."""
    found = {}
    for number, uuid, mib in query_gpus("index", "uuid", "memory.total"):
        found[number] = found[uuid] = Gpu(number, int(mib) / 1024 if mib.isdecimal() else None)
    return found
