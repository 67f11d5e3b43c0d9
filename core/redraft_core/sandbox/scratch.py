"""Temporary folders. Each is locked while in use, so a later command can sweep a killed one's."""

import asyncio
import os
import shutil
import socket
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from redraft_core.sandbox.base import NOBODY, remove
from redraft_core.sandbox.leases import try_lock

YOUNG_SECONDS = 60
"""An empty folder that is so new may be about to be locked."""


class Scratch:
    remove: Callable[[], object]

    def __init__(self) -> None:
        if os.name != "posix":  # Windows cannot lock a folder.
            self.path = Path(tempfile.mkdtemp(prefix="redraft-"))
            self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
            return
        # By host, since a lock on shared storage may not be seen from another.
        prefix = f"redraft-scratch-{os.geteuid()}-{socket.gethostname()}+"
        _sweep(tempfile.gettempdir(), prefix)
        self.path = Path(tempfile.mkdtemp(prefix=prefix)).absolute()
        lock = os.open(self.path, os.O_RDONLY)
        with suppress(OSError):  # Where there are no locks, nothing is swept either.
            try_lock(lock)
        self.remove = weakref.finalize(self, _release, self.path, lock, os.getpid())

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()

    async def __aenter__(self) -> Path:
        """For a folder that may grow so large that its removal would hold up the event loop."""
        return self.path

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.remove)


def _release(folder: Path, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # And not a fork.
        remove(folder)
    os.close(lock)


@cache
def _sweep(parent: str, prefix: str) -> None:
    owners = {os.geteuid() or NOBODY, os.geteuid()}  # Root hands some to its containers' user.
    for folder in Path(parent).glob(f"{prefix}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                facts = os.fstat(lock)
                was_locked = time.time() - facts.st_mtime > YOUNG_SECONDS or any(folder.iterdir())
                if facts.st_uid in owners and was_locked and try_lock(lock):
                    remove(folder)
            finally:
                os.close(lock)
