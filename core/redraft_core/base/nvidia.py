"""What nvidia-smi says of this machine's GPUs."""

import re
import subprocess
from collections.abc import Collection
from functools import cache

from redraft_core.base.errors import UsageError


def query_gpus(*fields: str) -> list[list[str]]:
    """A row for each GPU, and none without a working driver."""
    output = _nvidia_smi(f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = ([cell.strip() for cell in line.split(",")] for line in output.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def gpu_names(indexes: Collection[int]) -> dict[int, str]:
    """Their UUIDs, since a scheduler numbers each job's GPUs from 0."""
    known = dict(query_gpus("index", "uuid")) if indexes else {}
    return {index: known.get(str(index), f"GPU-{index}") for index in indexes}


@cache
def gpu_device(index: int) -> str:
    """A GPU's number in nvidia-smi is not always that of its device file."""
    if minor := re.search(r"Minor Number\s*:\s*(\d+)", _nvidia_smi("-q", "-i", str(index))):
        return f"/dev/nvidia{minor[1]}"
    raise UsageError(f"nvidia-smi finds no GPU {index}. Check --gpu-ids and the driver.")


def _nvidia_smi(*arguments: str) -> str:
    command = ["nvidia-smi", *arguments]
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return ""
