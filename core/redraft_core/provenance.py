"""Facts about the code and the machine that a number came from."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil


def commit_of(checkout: Path) -> str | None:
    if (checkout / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.run(
                command, cwd=checkout, capture_output=True, text=True, check=True
            ).stdout.strip()
    return None


def usable_memory_gib() -> int:
    return max(1, int(0.9 * psutil.virtual_memory().total) >> 30)


@cache
def describe_machine() -> dict[str, Any]:
    model, gpus = None, []
    with suppress(OSError):
        model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        gpus = subprocess.check_output(query, text=True, timeout=20).splitlines()
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if platform.system() == "Linux" else os.cpu_count(),
        "usable_memory_gib": usable_memory_gib(),
        "gpus": gpus,
    }
