"""Facts about the code and the machine that a number came from."""

import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

import psutil

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.nvidia import query_gpus
from redraft_core.base.processes import usable_cores


def git(folder: Path, *arguments: str) -> str:
    trust = os.environ.get("SSL_CERT_FILE")
    env = {"GIT_TERMINAL_PROMPT": "0", **({"GIT_SSL_CAINFO": trust} if trust else {})}
    # Line ends are part of tests and data.
    command = ["git", "-c", "core.autocrlf=false", "-c", "fetch.fsckObjects=true", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=env | os.environ, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise UsageError("This needs git, which is not on PATH. Install it.") from None
    if done.returncode:
        raise Failure("download", " ".join(done.stderr.split())[-400:])
    return done.stdout.strip()


def commit_of(checkout: Path) -> str | None:
    if (checkout / ".git").exists():
        with suppress(Failure, UsageError):
            return git(checkout, "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*")
    return None


@cache  # Asking git holds up every case on the event loop, and the code is loaded only once.
def own_commit() -> str | None:
    """Of this checkout, or the one that pip installed from a git URL. A wheel has none."""
    installed = json.loads(distribution("redraft").read_text("direct_url.json") or "{}")
    commit: str = installed.get("vcs_info", {}).get("commit_id", "")
    return commit[:12] or commit_of(Path(str(files("redraft_core"))).parents[1])


def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """The memory limits that a container or scheduler sets on this process, at any level."""
    mount, limits = root / "sys/fs/cgroup", []
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such level, or "max".
                limits.append(int((mount / controllers / level / file).read_text()))
    return limits


def memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *cgroup_limits()])


def usable_memory_gib() -> int:
    return max(1, int(0.9 * memory_bytes()) >> 30)


@cache
def describe_machine() -> dict[str, Any]:
    model = None
    with suppress(OSError):
        model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": usable_cores(),
        "usable_memory_gib": usable_memory_gib(),
        "gpus": [name for (name,) in query_gpus("name")],
    }
