"""Whether the installed wheels run on this machine's driver and GPUs."""

import mmap
import re
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import torch

from redraft_core.base.errors import UsageError
from redraft_core.base.nvidia import query_gpus

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
"""For each major release of CUDA, from NVIDIA's table of minor version compatibility."""
_AMPERE = 8


def check() -> str:
    driver = next((row[0] for row in query_gpus("driver_version")), "")
    if not torch.cuda.is_available():
        raise UsageError(_why_no_gpu(driver))
    names = Counter(map(_try_gpu, range(torch.cuda.device_count())))
    cards = " and ".join(f"{count} x {name}" for name, count in names.items())
    summary = f"PyTorch {torch.__version__} computes in bfloat16 on {cards}, with driver "
    summary += f"{driver or 'unknown'}."
    if cuda := _vllm_cuda():
        # PyTorch's own release is known to run, perhaps through NVIDIA's compatibility package.
        if cuda > _major(torch.version.cuda) and (fault := _too_new("vLLM", cuda, driver)):
            raise UsageError(fault)
        summary += f" vLLM is built for CUDA {cuda}, and was not started."
    return summary


def _why_no_gpu(driver: str) -> str:
    if not driver:
        return (
            "Neither PyTorch nor nvidia-smi finds a GPU. Run this on a GPU node, inside a job that "
            "has GPUs. A container needs --gpus all, or --nv."
        )
    if not torch.version.cuda:
        return (
            f"The driver is {driver}, but PyTorch {torch.__version__} is built without CUDA. "
            "Uninstall it, and install a build for CUDA."
        )
    if fault := _too_new("PyTorch", _major(torch.version.cuda), driver):
        return fault
    cause = "it finds no GPU"
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
    except RuntimeError as error:  # `is_available` hides the reason.
        cause = _first_line(error)
    return (
        f"nvidia-smi works, but PyTorch does not: {cause}. Check CUDA_VISIBLE_DEVICES and, on a "
        "node with NVSwitch, that nvidia-fabricmanager runs."
    )


def _too_new(wheel: str, cuda: int, driver: str) -> str | None:
    if not 0 < _major(driver) < (oldest := _OLDEST_DRIVER.get(cuda, 0)):
        return None
    return (
        f"{wheel} is built for CUDA {cuda}, which needs driver {oldest} or newer, and this is "
        f"{driver}. Update the driver, add NVIDIA's cuda-compat package, or install a build for "
        "an older CUDA."
    )


def _try_gpu(number: int) -> str:
    name = torch.cuda.get_device_name(number)
    major, minor = torch.cuda.get_device_capability(number)
    if major < _AMPERE:
        raise UsageError(f"GPU {number}, {name}, lacks bfloat16. Train on Ampere or newer.")
    try:
        ones = torch.ones(128, 128, dtype=torch.bfloat16, device=f"cuda:{number}")
        is_right = bool((ones @ ones == 128).all())
    except RuntimeError as error:
        raise UsageError(
            f"PyTorch cannot compute on GPU {number}, {name}: {_first_line(error)}. The GPU must "
            f"be free, and PyTorch built for its sm_{major}{minor}."
        ) from None
    if not is_right:
        raise UsageError(f"GPU {number}, {name}, multiplies wrongly. Use another node.")
    return name


def _vllm_cuda() -> int | None:
    """The CUDA runtime that its libraries link to, which its metadata does not tell."""
    if not (spec := find_spec("vllm")) or not spec.origin:
        return None
    for library in sorted(Path(spec.origin).parent.glob("*.so")):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if linked := re.search(rb"libcudart\.so\.(\d+)", data):
                return int(linked[1])
    return None


def _major(version: str | None) -> int:
    major = (version or "").partition(".")[0]
    return int(major) if major.isdecimal() else 0


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
