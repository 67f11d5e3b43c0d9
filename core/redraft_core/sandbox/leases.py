"""Hands out cores or GPUs, so that work never shares one and waiting costs no time.

Leases are file locks, so they hold among all of a user's commands on a machine, and end with them.
"""

import asyncio
import os
import random
import socket
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from pathlib import Path

from redraft_core.base import clock
from redraft_core.base.errors import UsageError

POLL_SECONDS = 0.01


class NoDeviceLeft(UsageError):
    """It passes when a server stops, so it says nothing of a task."""


def core_names() -> dict[int, str]:
    """For the cores that this process may use."""
    return {core: f"core-{core}" for core in sorted(os.sched_getaffinity(0))}


class Leases:
    def __init__(self, names: Mapping[int, str]) -> None:
        """`names` is by device number. A name must mean the same device to every process."""
        self._names = names
        self._held: set[int] = set()
        self._turn = asyncio.Lock()
        self._returned = asyncio.Event()

    @asynccontextmanager
    async def take(self, count: int = 1) -> AsyncIterator[list[int]]:
        """`count` devices, or all if there are fewer. Never a model server's."""
        locks: dict[int, int] = {}
        try:
            with clock.stopped():
                async with self._turn:
                    while not await self._acquire(count, locks):
                        _unlock(locks)  # Or two commands could each wait for the other's.
                        await asyncio.sleep(2 * POLL_SECONDS)
                    self._held.update(locks)
            yield list(locks)
        finally:
            self._held.difference_update(locks)
            _unlock(locks)
            self._returned.set()

    def usable(self) -> list[int]:
        taken = served()
        usable = [device for device, name in self._names.items() if name not in taken]
        if self._names and not usable:
            raise NoDeviceLeft(
                f"A model server holds all of {', '.join(self._names.values())}. Start it on "
                "fewer, with --server-gpu-ids and --server-cores, or outside `redraft serve`, "
                "--serve.server-gpu-ids and --serve.server-cores."
            )
        return usable

    async def _acquire(self, count: int, locks: dict[int, int]) -> bool:
        """Tries for about a second. A `.next` lock keeps a busy command from taking every turn."""
        queued: dict[int, int] = {}
        try:
            for _ in range(random.randint(50, 150)):
                usable = self.usable()
                wanted = min(count, len(usable))
                for device in usable:
                    if len(locks) < wanted and device not in self._held and device not in locks:
                        name = self._names[device]
                        if device in queued or _lock(queued, device, f"{name}.next"):
                            _lock(locks, device, name)
                if len(locks) >= wanted:
                    return True
                self._returned.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await self._returned.wait()
            return False
        finally:
            _unlock(queued)


@contextmanager
def serving_on(names: Iterable[str]) -> Iterator[None]:
    """Keep every case on this machine off these devices."""
    path = _folder() / "servers" / uuid.uuid4().hex
    with path.open("w") as file:
        try_lock(file.fileno())
        print(*names, file=file, flush=True)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def served() -> set[str]:
    """The names of the devices that model servers hold."""
    names: set[str] = set()
    if not (_folder() / "servers").exists():  # A logout, or another job's end, may sweep it away.
        _folder.cache_clear()
    for entry in os.scandir(_folder() / "servers"):
        with suppress(FileNotFoundError), Path(entry).open() as file:
            if not (listed := file.read().split()):  # It is still being locked.
                continue
            if try_lock(file.fileno(), shared=True):
                Path(entry).unlink()  # A killed server's, which every later lease would read.
            else:
                names.update(listed)
    return names


def cores_beside_servers() -> list[int]:
    """The cores that no model server holds, or none if there is no server to avoid."""
    taken = served()
    return [core for core, name in core_names().items() if name not in taken] if taken else []


def _lock(locks: dict[int, int], device: int, name: str) -> bool:
    descriptor = os.open(f"{_folder()}/{name}", os.O_RDWR | os.O_CREAT, 0o600)
    if try_lock(descriptor):
        locks[device] = descriptor
    else:
        os.close(descriptor)
    return device in locks


def try_lock(descriptor: int, shared: bool = False) -> bool:
    import fcntl  # Windows has none, and also no sandbox.

    with suppress(BlockingIOError):
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        return True
    return False


def _unlock(locks: dict[int, int]) -> None:
    while locks:
        os.close(locks.popitem()[1])


@cache
def _folder() -> Path:
    # Not under TMPDIR, which a scheduler sets for each job, or may put on shared storage.
    folder = Path(f"/dev/shm/redraft-leases-{os.geteuid()}-{socket.gethostname()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise UsageError(f"{folder} belongs to another user. Have them remove it.")
    (folder / "servers").mkdir(exist_ok=True)
    return folder
